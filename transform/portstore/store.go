// Package portstore keeps a peer's links in a folder of plain files, so that an erased port is
// gone from the folder at once. docs/internals/links.md gives the format.
//
// A link is a small LINK.link file, and a LINK.EPOCH.port file for each epoch that it names. A port
// is written once. Replacing the link file is the one step that changes what the folder means.
package portstore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
)

// A Store is a mesh.Store on disk. It is not safe for concurrent use, and the caller must see to it
// that no other Store has the folder.
type Store struct {
	dir   string
	ports map[transform.LinkID][]string // the port files that may be on disk
}

var _ mesh.Store = (*Store)(nil)

// Open loads a folder, which it creates if need be, and removes what a crash left half done.
func Open(dir string) (*Store, Contents, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, Contents{}, fmt.Errorf("opening links: %w", err)
	}
	contents, leftovers, err := scan(dir)
	if err != nil {
		return nil, Contents{}, err
	}
	s := &Store{dir: dir, ports: map[transform.LinkID][]string{}}
	// A killed process may have renamed a link file without syncing the folder. That must be durable
	// before the old port goes, and before a neighbour hears of the new epoch.
	err = errors.Join(atomicfile.SyncDir(filepath.Dir(filepath.Clean(dir))), atomicfile.SyncDir(dir))
	if err == nil {
		err = s.delete(leftovers)
	}
	if err != nil {
		return nil, Contents{}, fmt.Errorf("opening links: %w", err)
	}
	for _, r := range contents.Records {
		s.ports[r.End.Link] = portNames(r.End)
	}
	return s, contents, nil
}

// Write puts links into a folder that no running peer has. It is how the publisher founds a ring.
func Write(dir string, records ...mesh.Record) error {
	s, contents, err := Open(dir)
	if err != nil {
		return err
	}
	for _, r := range contents.Records {
		for _, epoch := range r.End.Epochs() {
			epoch.Port.Erase()
		}
	}
	for _, r := range records {
		if err := s.Save(r); err != nil {
			return err
		}
	}
	return nil
}

// Save implements mesh.Store.
func (s *Store) Save(r mesh.Record) error {
	link := r.End.Link
	data, err := encodeLink(r)
	if err != nil {
		return fmt.Errorf("saving link %s: %w", link, err)
	}
	defer clear(data)
	before := slices.Clone(s.ports[link])
	if err := s.writePorts(r.End); err != nil {
		return errors.Join(err, s.keepOnly(link, before))
	}
	path := filepath.Join(s.dir, linkName(link))
	if err := atomicfile.Write(path, data, 0o600); err != nil {
		// If only the last sync failed, a power cut may leave either record, so all their ports must stay.
		if present, readErr := os.ReadFile(path); errors.Is(readErr, fs.ErrNotExist) || readErr == nil && !bytes.Equal(present, data) {
			return errors.Join(err, s.keepOnly(link, before))
		}
		return err
	}
	return s.keepOnly(link, portNames(r.End))
}

func (s *Store) writePorts(end transform.End) error {
	for _, epoch := range end.Epochs() {
		if epoch.Port == nil {
			continue
		}
		name := portName(end.Link, epoch.ID)
		if !slices.Contains(s.ports[end.Link], name) {
			s.ports[end.Link] = append(s.ports[end.Link], name)
		} else if _, err := os.Stat(filepath.Join(s.dir, name)); err == nil {
			continue
		}
		data := encodePort(end.Link, epoch)
		err := atomicfile.Write(filepath.Join(s.dir, name), data, 0o600)
		clear(data)
		if err != nil {
			return err
		}
	}
	return nil
}

// Remove implements mesh.Store.
func (s *Store) Remove(link transform.LinkID) error {
	if err := s.delete([]string{linkName(link)}); err != nil {
		return err
	}
	return s.keepOnly(link, nil)
}

// keepOnly deletes a link's other port files.
func (s *Store) keepOnly(link transform.LinkID, keep []string) error {
	others := slices.DeleteFunc(slices.Clone(s.ports[link]), func(name string) bool { return slices.Contains(keep, name) })
	if err := s.delete(others); err != nil {
		return err
	}
	if s.ports[link] = keep; len(keep) == 0 {
		delete(s.ports, link)
	}
	return nil
}

func (s *Store) delete(names []string) error {
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if err := os.Remove(filepath.Join(s.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return atomicfile.SyncDir(s.dir)
}

func linkName(link transform.LinkID) string { return link.String() + ".link" }

func portName(link transform.LinkID, epoch transform.EpochID) string {
	return link.String() + "." + epoch.String() + ".port"
}

func portNames(end transform.End) []string {
	if end.Erased() {
		return nil
	}
	var names []string
	for _, epoch := range end.Epochs() {
		names = append(names, portName(end.Link, epoch.ID))
	}
	return names
}
