package publish

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/folder"
)

const siteName = ".unfinished"

// A site is a hidden folder in which others are built, so that they appear whole or not at all.
type site struct {
	out, work string
	names     []string
	unlock    func() error
}

func newSite(ctx context.Context, out string) (*site, error) {
	s := &site{out: out, work: filepath.Join(out, siteName)}
	var err error
	s.unlock, err = folder.Dir(s.work).Create(ctx, 0)
	if errors.Is(err, folder.ErrInUse) {
		err = fmt.Errorf("another peernode is writing to %s; wait for it, or choose another folder", out)
	}
	return s, err
}

func (s *site) newFolder(ctx context.Context, name string) (folder.Dir, crypto.PrivKey, error) {
	dir := folder.Dir(filepath.Join(s.work, name))
	if err := os.RemoveAll(string(dir)); err != nil { // A run that was killed may have left it.
		return "", nil, err
	}
	unlock, err := dir.Create(ctx, 0)
	if err != nil {
		return "", nil, err
	}
	s.names = append(s.names, name)
	key, _, err := dir.Key()
	return dir, key, errors.Join(err, unlock())
}

// scratch returns an empty folder that goes with the site.
func (s *site) scratch(name string) (folder.Dir, error) {
	path := filepath.Join(s.work, "scratch-"+name)
	return folder.Dir(path), errors.Join(os.RemoveAll(path), os.Mkdir(path, 0o700))
}

func (s *site) finish() error {
	for _, name := range s.names {
		if err := os.Rename(filepath.Join(s.work, name), filepath.Join(s.out, name)); err != nil {
			return err
		}
	}
	return atomicfile.SyncDir(s.out)
}

func (s *site) abandon() {
	_ = s.unlock()
	_ = os.RemoveAll(s.work)
}
