package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
	"github.com/gimbal/gimbal/internal/base/undo"
	"github.com/gimbal/gimbal/internal/member/attest"
	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/routing/dht"
)

// book is the publisher's memory.
type book struct {
	// Source is the model's name or folder, for recovery.
	Source string `json:"source"`
	// Entry is the latest recovered entry, which takes the place of the manifest's.
	Entry peer.ID `json:"entry,omitempty"`
	// Answered is the entry that was running when an invite was last written.
	Answered    peer.ID                            `json:"answered,omitempty"`
	Invites     []issued                           `json:"invites"`
	Revocations []signed.Value[custody.Revocation] `json:"revocations,omitempty"`
}

type issued struct {
	ID       peer.ID      `json:"id"`
	Role     custody.Role `json:"role"`
	Stage    int          `json:"stage,omitempty"`
	Operator string       `json:"operator,omitempty"`
	Expires  time.Time    `json:"expires,omitzero"`
	// Tune says whether a client may train. It is nil in the first release's books, which did not record it.
	Tune *bool `json:"tune,omitempty"`
	// Credit and Cap are a client's, and missing from earlier releases' books.
	Credit *uint64 `json:"credit,omitempty"`
	Cap    uint64  `json:"cap,omitempty"`
}

// A Publisher is an open publisher's folder. It is for one goroutine.
type Publisher struct {
	// Manifest is as the revision in force has it.
	Manifest *manifest.Manifest
	// Relearn, if set, gives Learn fresh addresses whenever Train looks for an entry.
	Relearn func() []string

	founding  *manifest.Manifest
	revisions *revisions.Store

	dir       folder.Dir
	locked    func() error // lets go of the folder, and is nil while an update has done so
	key       crypto.PrivKey
	book      book
	revoked   custody.Revocations
	host      *p2p.Host
	roots     *attest.Roots
	directory *dht.Directory
	opened    undo.Stack
}

// Config says how to open a publisher's folder. Only Dir is required.
type Config struct {
	Dir string
	// Peers are addresses at which the network is, and are remembered.
	Peers []string
	// Transports replace TCP and QUIC, and Roots replace AMD's and Intel's root certificates, for simulations and tests.
	Transports []libp2p.Option
	Roots      *attest.Roots
}

// Open takes the publisher's folder.
func Open(ctx context.Context, c Config) (_ *Publisher, err error) {
	p := &Publisher{dir: folder.Dir(c.Dir), roots: c.Roots}
	if inner := folder.Dir(Dir(c.Dir)); inner.Has(folder.Book) {
		p.dir = inner
	}
	if _, err := os.Stat(p.dir.Path(folder.Book)); errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil && p.dir.Has(folder.Text) && !p.dir.Has(folder.Grant) {
		return nil, p.dir.Missing(folder.Book)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a publisher's folder; give --dir the OUT/publisher that `peernode publish` wrote", c.Dir)
	}
	if err := p.lock(ctx, lockPatience); err != nil {
		return nil, err
	}
	p.opened.Push(p.unlock)
	defer p.opened.UnwindOn(&err)
	if err := p.read(); err != nil {
		return nil, err
	}
	if err := p.openRevisions(ctx); err != nil {
		return nil, err
	}
	contacts, err := p2p.OpenBook(p.dir)
	if err != nil {
		return nil, err
	}
	given, err := p2p.ParsePeers(c.Peers, p.homeEntry())
	if err != nil {
		return nil, err
	}
	contacts.Give(given...)
	if p.host, err = p2p.New(p2p.Config{Key: p.key, Book: contacts, Transports: c.Transports}); err != nil {
		return nil, err
	}
	p.opened.Push(p.host.Close)
	// The DHT's goroutines get a list of their own, which Revoke does not change.
	var revoked custody.Revocations
	for _, value := range p.book.Revocations {
		_, _ = revoked.Add(p.Manifest, value) // read has checked them.
	}
	if p.directory, err = dht.Open(dht.Config{Host: p.host, Manifest: p.founding, Revoked: revoked.Covers}); err != nil {
		return nil, err
	}
	p.opened.Push(p.directory.Close)
	return p, nil
}

func (p *Publisher) read() (err error) {
	if p.key, _, err = p.dir.Key(); err != nil {
		return err
	}
	if p.Manifest, err = p.dir.Manifest(); err != nil {
		return err
	}
	p.founding = p.Manifest
	p.book, err = p.readBook(&p.revoked)
	return err
}

// readBook adds the book's revocations to a set.
func (p *Publisher) readBook(revoked *custody.Revocations) (b book, _ error) {
	if err := p.dir.Read(folder.Book, &b); err != nil {
		return b, err
	}
	for _, value := range b.Revocations {
		if _, err := revoked.Add(p.founding, value); err != nil {
			return b, p.dir.Damaged(folder.Book, err)
		}
	}
	return b, nil
}

// homeEntry is the entry that an address without /p2p/ID stands for.
func (p *Publisher) homeEntry() peer.ID { return cmp.Or(p.book.Entry, p.Manifest.Entry) }

// Close lets go of the folder.
func (p *Publisher) Close() error { return p.opened.Unwind() }

// Learn adds where a peer may be, for this run only.
func (p *Publisher) Learn(addrs []string) {
	contacts, _ := p2p.ParsePeers(addrs, p.homeEntry()) // They are only hints.
	for _, contact := range contacts {
		p.host.Learn(contact)
		p.host.Remember(contact.ID)
	}
}

// survey lists the holders that advertise, and remembers where they are. A book from an older backup learns from their grants who has which stage.
func (p *Publisher) survey(ctx context.Context) ([]dht.Holder, error) {
	holders, err := p.directory.Everyone(ctx)
	p.pullRevisions(ctx, holders)
	for _, holder := range holders {
		p.host.Remember(holder.ID)
		booked := slices.ContainsFunc(p.book.Invites, func(invite issued) bool { return invite.ID == holder.Invite })
		if !booked && holder.Operator != "" && p.Manifest.Held(holder.Stage).Custody == manifest.Invited {
			p.book.Invites = append(p.book.Invites, issued{ID: holder.Invite, Role: custody.Holder, Stage: holder.Stage, Operator: holder.Operator})
		}
	}
	return holders, err
}

// answers reports whether a holder can be reached and, if it claims to be a VM, proves it.
func (p *Publisher) answers(ctx context.Context, holder custody.Member) bool {
	verifier := attest.Verifier{Manifest: p.Manifest, Roots: p.roots}
	return p.host.Dial(ctx, holder.ID) == nil && (!holder.Attested || roster.Challenge(ctx, p.host, verifier, holder.ID) == nil)
}
