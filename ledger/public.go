package ledger

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/member/custody"
	"github.com/gimbal/gimbal/ledger/record"
)

// publicRecord is a peer's copy of the records that every member may read. gossip.go and catchup.go keep it current.
type publicRecord struct {
	board  *record.Board
	host   host.Host
	member func(peer.ID) (custody.Member, bool)
	log    *slog.Logger
	// changed is called after each new record.
	changed func()
	// heard is called with each new record from another peer.
	heard  func(*record.Record)
	gossip *gossip // nil for a client

	mu      sync.Mutex
	unsaved map[record.Key]bool
}

func newPublicRecord(c Config, verifier *record.Verifier, saved []*record.Record, changed func(), heard func(*record.Record)) (*publicRecord, error) {
	p := &publicRecord{board: record.NewBoard(verifier), host: c.Host, member: c.Member, log: c.Logger, changed: changed, heard: heard, unsaved: map[record.Key]bool{}}
	for _, r := range saved {
		// Copies that were merged in a rebuild may together be over the limit.
		if _, err := p.board.Restore(r); err != nil && !errors.Is(err, record.ErrBoardFull) {
			return nil, err
		}
	}
	return p, nil
}

// merge puts another peer's record on the board.
func (p *publicRecord) merge(r *record.Record) error {
	news, err := p.board.Merge(r)
	if news {
		p.markUnsaved(r)
		p.heard(r)
	}
	return err
}

// announce puts our own record on the board and in the queue for gossip.
func (p *publicRecord) announce(r *record.Record) error {
	if news, err := p.board.Restore(r); !news {
		return err
	}
	p.markUnsaved(r)
	p.gossip.enqueue(r.Key())
	return nil
}

func (p *publicRecord) markUnsaved(records ...*record.Record) {
	p.mu.Lock()
	for _, r := range records {
		p.unsaved[r.Key()] = true
	}
	p.mu.Unlock()
	p.changed()
}

// takeUnsaved returns the records that have changed since it was last called.
func (p *publicRecord) takeUnsaved() (records []*record.Record) {
	p.mu.Lock()
	keys := p.unsaved
	p.unsaved = map[record.Key]bool{}
	p.mu.Unlock()
	for key := range keys {
		records = append(records, p.board.Get(key))
	}
	return records
}
