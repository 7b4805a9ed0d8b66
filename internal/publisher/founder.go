package publisher

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/atomicfile"
	"github.com/gimbal/gimbal/internal/custody"
	"github.com/gimbal/gimbal/internal/folder"
	"github.com/gimbal/gimbal/internal/haar"
	"github.com/gimbal/gimbal/internal/manifest"
	"github.com/gimbal/gimbal/internal/mesh"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/p2p"
	"github.com/gimbal/gimbal/internal/portstore"
	"github.com/gimbal/gimbal/internal/shard"
	"github.com/gimbal/gimbal/transform"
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

// A founder is a holder whose folder the publisher writes.
type founder struct {
	stage int
	id    peer.ID
	dir   folder.Dir
}

func (s *site) newFounder(ctx context.Context, stage int) (*founder, error) {
	dir, key, err := s.newFolder(ctx, StageDir("", stage))
	if err != nil {
		return nil, err
	}
	id, err := peer.IDFromPrivateKey(key)
	return &founder{stage: stage, id: id, dir: dir}, err
}

// writeShard writes a stage's shard. For q4_0 it writes the q8_0 one, from which narrow starts.
func (s *source) writeShard(ctx context.Context, dir folder.Dir, d manifest.Description, stage int, seed *transform.Secret, progress Progress) (manifest.Content, error) {
	if d.Quant == model.Q4_0 {
		d.Quant = model.Q8_0
	}
	basis := haar.New(transform.BasisSeed(*seed, stage), d.Config.Width)
	defer basis.Erase()
	return createFile(dir.Path(folder.Shard), func(w io.Writer) error {
		return shard.Write(ctx, w, s.checkpoint, d.Stages[stage].Layers, basis, d.Quant, func(done, total int64) {
			progress.report(fmt.Sprintf("writing stage %d", stage), done, total)
		})
	})
}

// createFile makes a new private file, and describes what has reached the disk.
func createFile(path string, write func(io.Writer) error) (manifest.Content, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return manifest.Content{}, err
	}
	defer func() { _ = file.Close() }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	if err = write(buffered); err == nil {
		err = errors.Join(buffered.Flush(), file.Sync())
	}
	if err != nil {
		return manifest.Content{}, err
	}
	return manifest.Describe(io.NewSectionReader(file, 0, 1<<62))
}

// An endpoint is a holder to which the publisher can give one end of a link.
type endpoint interface {
	holder() (id peer.ID, stage int)
	receive(mesh.Record) error
}

func (f *founder) holder() (peer.ID, int) { return f.id, f.stage }

func (f *founder) receive(record mesh.Record) error {
	return portstore.Write(f.dir.Path(folder.Links), record)
}

func link(seed *transform.Secret, width int, from, to endpoint) error {
	fromID, fromStage := from.holder()
	toID, toStage := to.holder()
	out, in, err := transform.NewLink(*seed, width, fromStage, toStage, rand.Reader)
	if err != nil {
		return err
	}
	defer out.Current.Port.Erase()
	defer in.Current.Port.Erase()
	if err := to.receive(mesh.Record{End: in, Neighbour: fromID}); err != nil {
		return err
	}
	return from.receive(mesh.Record{End: out, Neighbour: toID})
}

// equip gives a founder everything but its shard and links, and enters it in the book.
func (p *Publisher) equip(f *founder, operator string, text []byte, contacts []p2p.Contact, entry peer.ID) error {
	grant, err := custody.Found(p.Manifest, p.key, f.id, custody.Invite{Role: custody.Holder, Stage: f.stage, Operator: operator}, rand.Reader)
	if err != nil {
		return err
	}
	member, err := grant.Verify(p.Manifest)
	if err != nil {
		return err
	}
	p.book.Invites = append(p.book.Invites, issued{ID: member.Invite, Role: custody.Holder, Stage: f.stage, Operator: operator})
	if f.stage == 0 {
		err = atomicfile.Write(f.dir.Path(folder.Text), text, 0o600)
	}
	return errors.Join(err, f.dir.Write(folder.Manifest, p.Manifest.Signed), f.dir.Write(folder.Grant, grant), writeContacts(f.dir, contacts, entry))
}

func writeContacts(dir folder.Dir, contacts []p2p.Contact, entry peer.ID) error {
	book, err := p2p.OpenBook(dir)
	if err != nil {
		return err
	}
	book.Give(contacts...)
	book.AddEntry(entry)
	return book.Save()
}
