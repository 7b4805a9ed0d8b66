package publish

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/transform"
	"github.com/gimbal/gimbal/transform/mesh"
	"github.com/gimbal/gimbal/transform/portstore"
)

// A founder is a holder whose folder the publisher writes.
type founder struct {
	stage int
	id    peer.ID
	dir   folder.Dir
}

func (s *site) newFounder(ctx context.Context, d manifest.Description, stage int) (*founder, error) {
	dir, key, err := s.newFolder(ctx, FounderDir("", d, stage))
	if err != nil {
		return nil, err
	}
	id, err := peer.IDFromPrivateKey(key)
	return &founder{stage: stage, id: id, dir: dir}, err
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

// equip gives a founder everything but its shard and links, or its share, and enters it in the book.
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
