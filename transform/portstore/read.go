package portstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Contents is what a folder holds.
type Contents struct {
	// Records are the sound links, in order of ID.
	Records []mesh.Record
	// Damaged has an error for each link that could not be read, which names the file.
	// Those links' files are left as they are.
	Damaged []error
}

// Read loads a folder without changing it. It is for copies: a running peer replaces files as they are read.
func Read(dir string) (Contents, error) {
	contents, _, err := scan(dir)
	return contents, err
}

// scan also returns the names of the files that an interrupted Save or Remove left behind.
func scan(dir string) (contents Contents, leftovers []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return Contents{}, nil, fmt.Errorf("reading links: %w", err)
	}
	named := map[string]bool{}
	damaged := map[transform.LinkID]bool{}
	for _, entry := range entries {
		link, ours := linkOf(entry.Name())
		if !ours || entry.Name() != linkName(link) {
			continue
		}
		r, err := load(dir, link)
		if err != nil {
			damaged[link] = true
			contents.Damaged = append(contents.Damaged, fmt.Errorf(
				"%w; only this link is lost. Another holder of this stage replaces it unasked, and if there is none, `peernode status` says what "+
					"to do. To be rid of this warning, delete %s.* and restart", err, filepath.Join(dir, link.String())))
			continue
		}
		contents.Records = append(contents.Records, r)
		for _, name := range portNames(r.End) {
			named[name] = true
		}
	}
	for _, entry := range entries {
		name := entry.Name()
		link, ours := linkOf(name)
		if ours && (strings.HasSuffix(name, ".tmp") || strings.HasSuffix(name, ".port") && !named[name] && !damaged[link]) {
			leftovers = append(leftovers, name)
		}
	}
	return contents, leftovers, nil
}

// linkOf returns the link whose ID begins a file's name.
func linkOf(name string) (link transform.LinkID, ok bool) {
	id, _, _ := strings.Cut(name, ".")
	ok = link.UnmarshalText([]byte(id)) == nil
	return link, ok
}

func load(dir string, link transform.LinkID) (r mesh.Record, err error) {
	var hasPorts bool
	err = readFile(filepath.Join(dir, linkName(link)), maxLinkSize, func(data []byte) error {
		if r, hasPorts, err = decodeLink(data); err == nil && r.End.Link != link {
			return errors.New("it belongs to another link")
		}
		return err
	})
	for _, epoch := range []*transform.Epoch{&r.End.Current, r.End.Next} {
		if err != nil || !hasPorts || epoch == nil {
			break
		}
		err = readFile(filepath.Join(dir, portName(link, epoch.ID)), maxPortSize, func(data []byte) error {
			if epoch.Port, err = decodePort(data, link, epoch.ID); err != nil {
				return err
			}
			if epoch.Port.Width() != r.End.Current.Port.Width() {
				return errors.New("its width differs from the link's other port")
			}
			return nil
		})
	}
	return r, err
}

func readFile(path string, limit int64, decode func([]byte) error) error {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing", path)
	case err != nil:
		return err
	case !info.Mode().IsRegular() || info.Size() > limit:
		return fmt.Errorf("%s is damaged: it is not a plain file of a possible size", path)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	defer clear(data)
	if err := decode(data); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}
