package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const maxListingBytes = 16 << 20

var errAbsent = errors.New("no such file")

// remote is one revision of a model on a hub, or on a mirror that says less about it.
type remote struct {
	*client
	repo     // its revision becomes the commit, once that is known
	commit   string
	listing  map[string]remoteFile
	listsAll bool
}

// resolve pins the commit, so that every file comes from the same one.
func (r *remote) resolve(ctx context.Context) error {
	_, commit, err := r.head(ctx, configFile)
	if err != nil {
		return err
	}
	if commit == "" {
		var info struct{ SHA string }
		if r.api(ctx, "revision", &info) != nil && sha1Pattern.MatchString(info.SHA) {
			commit = info.SHA
		}
	}
	if sha1Pattern.MatchString(r.revision) {
		commit = r.revision
	}
	if commit == "" {
		// The cache needs a name for the snapshot, and requests keep to the revision.
		r.commit = fmt.Sprintf("%x", sha1.Sum([]byte(r.endpoint+" "+r.String())))
	} else {
		r.commit, r.revision = commit, commit
	}
	r.list(ctx)
	return nil
}

// api returns nil if the call fails: mirrors often have no API, and downloads work without it.
func (r *remote) api(ctx context.Context, call string, into any) (header http.Header) {
	path := "/api/models/" + r.name + "/" + call + "/" + url.PathEscape(r.revision)
	if r.ask(ctx, http.MethodGet, path, func(response *http.Response) error {
		header = response.Header
		return json.NewDecoder(io.LimitReader(response.Body, maxListingBytes)).Decode(into)
	}) != nil {
		return nil
	}
	return header
}

func (r *remote) list(ctx context.Context) {
	var entries []struct {
		Path, OID string
		Size      *int64
		LFS       *struct{ OID string }
	}
	header := r.api(ctx, "tree", &entries)
	if header == nil {
		return
	}
	r.listing = map[string]remoteFile{}
	for _, entry := range entries {
		file := remoteFile{name: entry.Path, size: -1, hash: validHash(entry.OID)}
		if entry.LFS != nil {
			file.hash = validHash(entry.LFS.OID)
		}
		if entry.Size != nil {
			file.size = *entry.Size
		}
		r.listing[entry.Path] = file
	}
	_, plausible := r.listing[configFile]
	r.listsAll = plausible && header.Get("Link") == "" // which would lead to a second page
}

func validHash(etag string) string {
	hash := strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)
	if sha1Pattern.MatchString(hash) || sha256Pattern.MatchString(hash) {
		return hash
	}
	return ""
}

func (r *remote) path(name string) string {
	return "/" + r.name + "/resolve/" + url.PathEscape(r.revision) + "/" + name
}

// describe returns errAbsent for a file that the model lacks.
func (r *remote) describe(ctx context.Context, name string) (remoteFile, error) {
	top, _, _ := strings.Cut(name, "/") // The listing names folders, and not what is in them.
	file := r.listing[name]
	switch _, listed := r.listing[top]; {
	case file.hash != "":
		return file, nil
	case !listed && r.listsAll:
		return file, errAbsent
	}
	file, _, err := r.head(ctx, name)
	if refusalIn(err).status == http.StatusNotFound {
		return file, errAbsent
	}
	return file, err
}

// head reads a file's headers. The hub's own are on its redirect to a CDN, whose ETag is not the file's hash.
func (r *remote) head(ctx context.Context, name string) (file remoteFile, commit string, err error) {
	read := func(response *http.Response) error {
		file = remoteFile{name: name, size: response.ContentLength, etag: response.Header.Get("ETag")}
		for hop := response; hop != nil; hop = hop.Request.Response {
			file.hash = cmp.Or(validHash(hop.Header.Get("X-Linked-Etag")), file.hash)
			if said := hop.Header.Get("X-Repo-Commit"); sha1Pattern.MatchString(said) {
				commit = said
			}
		}
		file.hash = cmp.Or(file.hash, validHash(file.etag))
		if file.size == 0 { // some servers say so of every HEAD
			file.size = -1
		}
		return nil
	}
	err = r.ask(ctx, http.MethodHead, r.path(name), read)
	if status := refusalIn(err).status; status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented {
		err = r.ask(ctx, http.MethodGet, r.path(name), read)
	}
	return file, commit, err
}

// explain says what to do about a failed download of m.
func (c *client) explain(m repo, err error) error {
	const login = "set HF_TOKEN to a token that may read it"
	switch refused := refusalIn(err); {
	case refused.code == "GatedRepo":
		return fmt.Errorf("%s is gated: accept its terms at %s/%s, and %s", m, defaultEndpoint, m.name, login)
	case refused.code == "RevisionNotFound":
		return fmt.Errorf("%s has no revision %q: check the branch, tag or commit", m.name, m.revision)
	case refused.code == "EntryNotFound":
		return fmt.Errorf("%s has no config.json: choose a model in transformers' format, not a GGUF file or an adapter", m)
	case refused.status == http.StatusUnauthorized && c.token != "":
		return fmt.Errorf("%s refused your token for %s (%w): check the model's name, and %s", c.host(), m, err, login)
	case refused.status == http.StatusUnauthorized, refused.status == http.StatusForbidden, refused.status == http.StatusNotFound:
		return fmt.Errorf("%s is not a folder here, nor a model that %s offers (%w): check the spelling; if it is private or gated, %s", m, c.host(), err, login)
	case refused.status == http.StatusTooManyRequests && refused.wait == 0:
		return fmt.Errorf("cannot download %s from %s (%w): run the command again in a few minutes, which resumes; with HF_TOKEN set, the hub allows more requests", m, c.host(), err)
	case isTransient(err):
		return fmt.Errorf("cannot download %s from %s (%w): check the connection and run the command again, which resumes; or give a folder that holds the model", m, c.host(), err)
	}
	return fmt.Errorf("cannot download %s: %w", m, err)
}
