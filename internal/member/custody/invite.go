// Package custody decides who may hold which stage, and who may query. It does no I/O, and is given the time.
//
// The publisher signs an Invite, which names a one-time key and an entry. A joiner signs a Claim with that key,
// and the entry signs a Binding for the first claim that it sees. The three together are a Grant, which lasts until
// it is revoked. To serve, a holder also needs a short Lease from any entry.
package custody

import (
	"crypto/ed25519"
	"io"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/signed"
)

// A Role is what an invite offers.
type Role string

// The roles.
const (
	Holder     Role = "holder" // one key may hold Stage
	OpenHolder Role = "open"   // any number of keys may each hold one open stage
	Client     Role = "client" // one key may query, and spend Credit
	// AttestedHolder lets any number of keys hold Stage until it is revoked, since a VM has a new key at each start.
	// Each binds the invite itself, and is a member only to a peer that has checked its report.
	AttestedHolder Role = "attested"
)

// An Invite is the publisher's offer to whoever has the one-time key.
type Invite struct {
	Model cid.Cid `json:"model"`
	// ID is the one-time key.
	ID peer.ID `json:"id"`
	// Entry is the only peer that may bind the invite. For a founder, it is the publisher. For a VM, it is only whom to ask first.
	Entry    peer.ID   `json:"entry"`
	Role     Role      `json:"role"`
	Stage    int       `json:"stage,omitempty"`
	Operator string    `json:"operator,omitempty"`
	Credit   uint64    `json:"credit,omitempty"`
	Expires  time.Time `json:"expires"`
	// Tune lets a client train, and publish or remove versions.
	Tune bool `json:"tune,omitempty"`
	// Cap, unless zero, lets any number of clients share the invite. Each may spend Credit, and all together Cap.
	Cap uint64 `json:"cap,omitempty"`
}

// Domain implements signed.Statement.
func (Invite) Domain() string { return "gimbal/invite/1" }

func (i Invite) isForMany() bool { return i.Role == OpenHolder || i.Role == Client && i.Cap > 0 }

// A Ticket is an invite with its secret and the entry's addresses: the line that a person pastes.
type Ticket struct {
	Invite Invite
	Addrs  []string
	signed signed.Value[Invite]
	seed   []byte
}

// NewTicket draws a one-time key for the invite, and signs it.
func NewTicket(publisher crypto.PrivKey, invite Invite, addrs []string, rand io.Reader) (*Ticket, error) {
	t := &Ticket{Addrs: addrs, seed: make([]byte, ed25519.SeedSize)}
	if _, err := io.ReadFull(rand, t.seed); err != nil {
		return nil, err
	}
	_, id, err := t.key()
	if err != nil {
		return nil, err
	}
	invite.ID, invite.Expires = id, invite.Expires.UTC()
	t.Invite = invite
	t.signed, err = signed.Sign(publisher, invite)
	return t, err
}

func (t *Ticket) key() (crypto.PrivKey, peer.ID, error) {
	key, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(t.seed))
	if err != nil {
		return nil, "", err
	}
	id, err := peer.IDFromPrivateKey(key)
	return key, id, err
}

// Publisher is who signed the invite.
func (t *Ticket) Publisher() peer.ID { return t.signed.Signer }
