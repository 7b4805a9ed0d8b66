package record

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Limits on a board. The second stops one entry from crowding out the others.
const (
	MaxRecords         = 32768
	maxRecordsPerEntry = 4096
)

const summaryRow = len(Key{}) + len(Rank{})

// MaxSummary is the size in bytes of a full board's summary.
const MaxSummary = MaxRecords * summaryRow

// ErrBoardFull means that a valid record for a new pair found no room.
var ErrBoardFull = fmt.Errorf("the ledger is at its limit of %d records, or %d for each entry", MaxRecords, maxRecordsPerEntry)

// Board keeps the highest-ranked valid record for each key, so its contents do not depend on the order
// or repetition of merges. It is safe for concurrent use.
type Board struct {
	verifier *Verifier

	mu       sync.Mutex
	places   map[Key]place
	perEntry map[peer.ID]int
	earned   map[peer.ID]Count // by holder
}

type place struct {
	key    Key
	rank   Rank
	record *Record
}

// NewBoard returns an empty board.
func NewBoard(v *Verifier) *Board {
	return &Board{verifier: v, places: map[Key]place{}, perEntry: map[peer.ID]int{}, earned: map[peer.ID]Count{}}
}

// Merge verifies a record and keeps it if it is news. Old news costs no signature check.
func (b *Board) Merge(r *Record) (news bool, err error) {
	if r.Shaped() {
		if held := b.Get(r.Key()); held != nil && !r.Rank().above(held.Rank()) {
			return false, nil
		}
	}
	if err := b.verifier.Record(r); err != nil {
		return false, err
	}
	return b.Restore(r)
}

// Restore is Merge for a record that was verified before it was stored.
func (b *Board) Restore(r *Record) (news bool, err error) {
	if !r.Shaped() {
		return false, errors.New("the stored record is damaged")
	}
	next := place{r.Key(), r.Rank(), r}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch held, ok := b.places[next.key]; {
	case ok && !next.rank.above(held.rank):
		return false, nil
	case !ok && (len(b.places) >= MaxRecords || b.perEntry[r.Entry.Peer] >= maxRecordsPerEntry):
		return false, ErrBoardFull
	case !ok:
		b.perEntry[r.Entry.Peer]++
	}
	if r.Receipt != nil && r.Holder.Peer != r.Entry.Peer {
		news := Total(r.Receipt)
		if held := b.places[next.key].record; held != nil {
			news = news.Minus(Total(held.Receipt))
		}
		b.earned[r.Holder.Peer] = b.earned[r.Holder.Peer].Plus(news)
	}
	b.places[next.key] = next
	return true, nil
}

// Earnings sums the credits that entries have signed for to a holder. What a peer says of itself does not count.
func (b *Board) Earnings(holder peer.ID) uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.earned[holder].Amount
}

// Get returns the record at a key, or nil.
func (b *Board) Get(key Key) *Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.places[key].record
}

// Records returns every record, in the order of their keys.
func (b *Board) Records() []*Record {
	places := b.sorted()
	records := make([]*Record, len(places))
	for i, p := range places {
		records[i] = p.record
	}
	return records
}

// Summary lists the key and rank of every record, for another board's Newer.
func (b *Board) Summary() []byte {
	var summary []byte
	for _, p := range b.sorted() {
		summary = append(append(summary, p.key[:]...), p.rank[:]...)
	}
	return summary
}

// Newer returns up to limit records that would be news to the board with this summary.
func (b *Board) Newer(summary []byte, limit int) ([]*Record, error) {
	if len(summary) > MaxSummary || len(summary)%summaryRow != 0 {
		return nil, errors.New("malformed summary")
	}
	theirs := make(map[Key]Rank, len(summary)/summaryRow)
	for row := range slices.Chunk(summary, summaryRow) {
		theirs[Key(row)] = Rank(row[len(Key{}):])
	}
	// Absent records go first, so that a busy board's updates cannot starve them.
	var absent, stale []*Record
	for _, p := range b.sorted() {
		if rank, ok := theirs[p.key]; !ok {
			absent = append(absent, p.record)
		} else if p.rank.above(rank) {
			stale = append(stale, p.record)
		}
	}
	newer := slices.Concat(absent, stale)
	return newer[:min(limit, len(newer))], nil
}

func (b *Board) sorted() []place {
	b.mu.Lock()
	places := make([]place, 0, len(b.places))
	for _, p := range b.places {
		places = append(places, p)
	}
	b.mu.Unlock()
	slices.SortFunc(places, func(x, y place) int { return bytes.Compare(x.key[:], y.key[:]) })
	return places
}

// Len returns the number of records.
func (b *Board) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.places)
}
