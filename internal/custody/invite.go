// Package custody decides who may hold which stage, and who may query. It does no I/O, and is given the time.
//
// The publisher signs an Invite, which names a one-time key and an entry. A joiner signs a Claim with that key,
// and the entry signs a Binding for the first claim that it sees. The three together are a Grant, which lasts until
// it is revoked. To serve, a holder also needs a short Lease from any entry.
package custody

import (
	"bytes"
	"compress/flate"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/signed"
)

// A Role is what an invite offers.
type Role string

// The roles.
const (
	Holder     Role = "holder" // one key may hold Stage
	OpenHolder Role = "open"   // any number of keys may each hold one open stage
	Client     Role = "client" // one key may query, and spend Credit at each entry
)

// An Invite is the publisher's offer to whoever has the one-time key.
type Invite struct {
	Model cid.Cid `json:"model"`
	// ID is the one-time key.
	ID peer.ID `json:"id"`
	// Entry is the only peer that may bind the invite. For a founder, it is the publisher.
	Entry    peer.ID   `json:"entry"`
	Role     Role      `json:"role"`
	Stage    int       `json:"stage,omitempty"`
	Operator string    `json:"operator,omitempty"`
	Credit   uint64    `json:"credit,omitempty"`
	Expires  time.Time `json:"expires"`
}

// Domain implements signed.Statement.
func (Invite) Domain() string { return "gimbal/invite/1" }

// A Ticket is an invite with its secret and the entry's addresses: the line that a person pastes.
type Ticket struct {
	Invite Invite
	Addrs  []string
	signed signed.Value[Invite]
	seed   []byte
}

type ticketJSON struct {
	Invite signed.Value[Invite] `json:"invite"`
	Seed   []byte               `json:"seed"`
	Addrs  []string             `json:"addrs,omitempty"`
}

const (
	ticketPrefix   = "gimbal1-"
	maxTicketBytes = 16 << 10
)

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

// Line returns the ticket as one word to paste. It holds the secret.
func (t *Ticket) Line() (string, error) {
	var packed bytes.Buffer
	deflate, err := flate.NewWriter(&packed, flate.BestCompression)
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(deflate).Encode(ticketJSON{t.signed, t.seed, t.Addrs}), deflate.Close()); err != nil {
		return "", err
	}
	summed := binary.BigEndian.AppendUint32(packed.Bytes(), crc32.ChecksumIEEE(packed.Bytes()))
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(summed), nil
}

// ParseTicket reads a pasted line. It ignores what mail and chat programs add: line breaks, spaces,
// quotes, a full stop, and words in front, such as the command.
func ParseTicket(line string) (*Ticket, error) {
	line = strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune("\"'`“”‘’<>.", r) {
			return -1
		}
		return r
	}, line)
	_, encoded, found := strings.Cut(line, ticketPrefix)
	if !found {
		return nil, fmt.Errorf("that is not an invite, which starts with %q; paste the whole line that `peernode invite` printed, keeping its letter case", ticketPrefix)
	}
	ticket, err := decodeTicket(encoded)
	if err != nil {
		return nil, fmt.Errorf("the invite is cut short or altered (%w); paste the whole line again, or ask the publisher for a new one", err)
	}
	return ticket, nil
}

func decodeTicket(encoded string) (*Ticket, error) {
	summed, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	end := len(summed) - crc32.Size
	if err != nil || end < 0 || crc32.ChecksumIEEE(summed[:end]) != binary.BigEndian.Uint32(summed[end:]) {
		return nil, errors.New("its checksum does not match")
	}
	var stored ticketJSON
	if err := json.NewDecoder(io.LimitReader(flate.NewReader(bytes.NewReader(summed[:end])), maxTicketBytes)).Decode(&stored); err != nil {
		return nil, errors.New("it is malformed")
	}
	t := &Ticket{Addrs: stored.Addrs, signed: stored.Invite, seed: stored.Seed}
	if t.Invite, err = t.signed.Open(t.signed.Signer); err != nil {
		return nil, err
	}
	if len(t.seed) == ed25519.SeedSize {
		if _, id, err := t.key(); err == nil && id == t.Invite.ID {
			return t, nil
		}
	}
	return nil, errors.New("its secret does not match")
}
