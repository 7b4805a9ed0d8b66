package hub

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// A model that is already on this machine waits no longer than this for a hub that does not answer.
const accessPatience = 15 * time.Second

// Access says who can get a model.
type Access int

// The kinds of access.
const (
	OnDisk   Access = iota // It is the user's own folder or file.
	Public                 // Anyone can download it, if need be by accepting its terms.
	Private                // Its owner on the hub chooses who can.
	Unstated               // It is in the cache, and the hub could not be asked.
)

// An Origin says where a model is from.
type Origin struct {
	Access Access
	// Name is its name on the hub, if it has one.
	Name string
	// Path is its folder or file, which may still lack the weights. A public model may have none.
	Path string
}

// Inspect takes what Fetch takes, and downloads no weights. Of a private model, it downloads those of the named files that exist.
func Inspect(ctx context.Context, nameOrFolder string, files ...string) (Origin, error) {
	return inspect(ctx, readSettings(os.Getenv), nameOrFolder, files)
}

// snapshotPattern finds the cache, the model, the commit and any file in a path that leads into a cache.
var snapshotPattern = regexp.MustCompile(`^(.*)/models--([^/]+)/snapshots/([0-9a-f]{40})(?:/(.+))?$`)

func inspect(ctx context.Context, s settings, typed string, files []string) (Origin, error) {
	m, path, err := s.locate(typed)
	if err != nil {
		return Origin{}, err
	}
	probe := configFile
	if path == "" {
		path, _ = newCache(s.cache, m).find()
	} else if parts := snapshotPattern.FindStringSubmatch(filepath.ToSlash(path)); parts == nil {
		return Origin{Access: OnDisk, Path: path}, nil
	} else if m, err = parseName(strings.ReplaceAll(parts[2], "--", "/") + "@" + parts[3]); err != nil {
		return Origin{Access: OnDisk, Path: path}, nil
	} else if s.cache = filepath.FromSlash(parts[1]); isGGUF(parts[4]) {
		probe, files = parts[4], nil
	} else if parts[4] != "" {
		probe, files = parts[4]+"/"+configFile, nil
	}
	unstated := Origin{Unstated, m.name, path}
	switch {
	case s.offline && path == "":
		return Origin{}, s.notCached(m)
	case s.offline:
		return unstated, nil
	case path == "":
		return askAccess(ctx, s, m, probe, files)
	}
	s.maxWaits = 0
	brief, cancel := context.WithTimeout(ctx, accessPatience)
	defer cancel()
	origin, err := askAccess(brief, s, m, probe, files)
	if err != nil {
		return unstated, ctx.Err()
	}
	if origin.Path == "" {
		origin.Path = path
	}
	return origin, nil
}

func askAccess(ctx context.Context, s settings, m repo, probe string, files []string) (Origin, error) {
	origin := Origin{Access: Private, Name: m.name}
	err := withJob(ctx, s, m, func(string, int64, int64) {}, func(j job) error {
		public, err := j.isPublic(ctx, probe)
		if public {
			origin.Access = Public
		}
		if public || err != nil || len(files) == 0 {
			return err
		}
		if err := j.start(ctx); err != nil {
			return err
		}
		for _, name := range files {
			if err := j.get(ctx, name); err != nil && !errors.Is(err, errAbsent) {
				return err
			}
		}
		origin.Path = j.snapshot()
		return nil
	})
	return origin, err
}

// isPublic believes the API. A mirror may have none, and is then asked for a file without the token.
func (r *remote) isPublic(ctx context.Context, probe string) (bool, error) {
	var info struct {
		Private *bool
		Gated   any // false, "auto" or "manual"
	}
	if r.api(ctx, "revision", &info) != nil && info.Private != nil {
		return !*info.Private && info.Gated != "manual", nil
	}
	anonymous := *r.client
	anonymous.token = ""
	_, _, err := (&remote{client: &anonymous, repo: r.repo}).head(ctx, probe)
	switch refusalIn(err).status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return false, nil
	}
	return err == nil, err
}
