package ledger

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/book"
)

// Role is a peer's place in the flow of payments: clients pay entries, and entries pay holders.
type Role string

// The roles.
const (
	Client Role = "client"
	Entry  Role = "entry"
	Holder Role = "holder"
)

// RoleOf returns a member's role.
func RoleOf(m custody.Member) Role {
	switch {
	case m.IsClient():
		return Client
	case m.IsEntry():
		return Entry
	}
	return Holder
}

func (r Role) pays(payee Role) bool {
	return r == Client && payee == Entry || r == Entry && payee == Holder
}

// Config describes a peer's ledger. The first five fields are required.
type Config struct {
	// Dir is the data folder, which the caller has locked. The ledger keeps to Dir/ledger.
	Dir  string
	Host host.Host
	// Manifest gives the model's CID, its prices and its chain.
	Manifest *manifest.Manifest
	// Grant is this peer's own. It gives the role, and an entry's goes into its public records.
	Grant custody.Grant
	// Member looks up a connected peer in good standing. It is called on the token path and from
	// the ledger's goroutines, so it must only read memory, and its lock must not be held while calling the Service.
	Member func(peer.ID) (custody.Member, bool)

	// Revoked reports whether a key or an invite is, whose credit then no longer counts. It is called as Member is.
	Revoked func(peer.ID) bool
	// RPC is the URL of a node of the manifest's chain. Entries and holders need it if there is one.
	RPC string
	// Payout is where earnings go. Zero keeps the address last used, at first the ledger key's own.
	Payout common.Address
	// Sessions limits how often each client is admitted. Zero means 10 a second, in bursts of 100.
	Sessions wire.Rate
	// Terms is for tests, since all peers must agree on it. Zero means DefaultTerms.
	Terms  book.Terms
	Logger *slog.Logger
}

// DefaultTerms returns the unpaid window of a model: room for four whole contexts at once, for 30 seconds.
func DefaultTerms(m *manifest.Manifest) book.Terms {
	return book.Terms{Window: max(4*uint64(m.Config.Context), 32768), Grace: 30 * time.Second, Slack: 256}
}

func (c Config) withDefaults() Config {
	c.Sessions = cmp.Or(c.Sessions, wire.Rate{PerSecond: 10, Burst: 100})
	c.Terms = cmp.Or(c.Terms, DefaultTerms(c.Manifest))
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	return c
}
