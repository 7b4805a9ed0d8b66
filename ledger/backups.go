package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ethereum/go-ethereum/common"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/backup"
	"github.com/gimbal/gimbal/ledger/book"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	// backupPeriod is the least time between rounds of writing. It stretches to keep them within backupBytesPerSecond.
	backupPeriod         = time.Second
	backupBytesPerSecond = 256 << 10
	// visitsPerStage is how many holders of a stage a round visits, those that have waited longest first.
	visitsPerStage = 4
	// With nothing to write, one holder is asked this often what the other entries have written.
	backupPollPeriod = 2 * time.Second
	// maxBadPages ends a visit to a holder that lists rubbish. The next goes on from there.
	maxBadPages = 16
)

// ErrRecalling is Earn's refusal while an entry may not know what its clients have spent. It soon passes.
var ErrRecalling = wire.Refuse(wire.Unavailable, "the entry is still reading its clients' totals back from the holders; try again in a few seconds")

// backups is an entry's state in copying clients' totals to and from its holders.
// It reads a holder's pages before it writes over any, so a rebuilt entry never erases what it has lost.
type backups struct {
	pages *backup.Pages
	wake  backoff.Nudge

	mu        sync.Mutex
	keepers   map[peer.ID]*keeper
	merged    map[backup.Name]common.Hash
	unread    map[int]bool // the stages of which no holder has been read in this run
	nextWrite time.Time
	nextPoll  time.Time
}

// A keeper is a holder, on one connection. Whoever has filled busy may use has and since.
type keeper struct {
	id         peer.ID
	stage      int
	connection string
	visited    time.Time // zero until the first visit

	busy  chan struct{}
	has   map[backup.Name]common.Hash
	since int64 // zero until it has been read
}

// KeepBackups makes an entry leave its clients' totals with the holders, sealed with a backup.Key, and count
// what it finds there. From now on, Earn waits for a holder of every stage and seat to have been read. Call it once, before serving.
func (s *Service) KeepBackups(key []byte) error {
	pages, err := backup.NewPages(s.config.Host.ID(), key)
	if err != nil {
		return err
	}
	b := &backups{pages: pages, wake: backoff.NewNudge(), merged: map[backup.Name]common.Hash{}, unread: map[int]bool{}}
	for stage := 1; stage < s.config.Manifest.StagesAndSeats(); stage++ {
		b.unread[stage] = true
	}
	s.saving.Lock()
	defer s.saving.Unlock()
	s.backups.Store(b)
	s.mu.Lock()
	accounts := s.book.State().Accounts
	s.mu.Unlock()
	s.backUp(accounts)
	s.tasks.Go(func() {
		for backoff.Sleep(s.ctx, backupPeriod, b.wake) {
			s.startVisits(b)
		}
	})
	return nil
}

// backUp queues accounts for the holders. A receipt goes too only if it can be redeemed.
func (s *Service) backUp(accounts []book.Account) {
	b := s.backups.Load()
	if b == nil || len(accounts) == 0 {
		return
	}
	for _, a := range accounts {
		if s.watcher == nil {
			a.Statement, a.Receipt = nil, nil
		}
		if a.Earned != (record.Count{}) || len(a.Elsewhere) > 0 || !a.Credit.IsZero() {
			b.pages.Put(a)
		}
	}
	b.wake.Send()
}

func (s *Service) recalling() bool {
	b := s.backups.Load()
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.unread) > 0
}

// keepers returns the connected holders, the longest unvisited first.
func (s *Service) keepers(b *backups) []*keeper {
	var found []*keeper
	for _, id := range s.config.Host.Network().Peers() {
		if member, ok := s.config.Member(id); ok && RoleOf(member) == Holder {
			found = append(found, &keeper{id: id, stage: member.Stage, connection: s.connection(id), busy: make(chan struct{}, 1), has: map[backup.Name]common.Hash{}})
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	known := b.keepers
	b.keepers = map[peer.ID]*keeper{}
	for i, k := range found {
		if before := known[k.id]; before != nil && before.connection == k.connection {
			found[i] = before
		}
		b.keepers[k.id] = found[i]
	}
	slices.SortFunc(found, func(x, y *keeper) int { return x.visited.Compare(y.visited) })
	return found
}

func (s *Service) startVisits(b *backups) {
	keepers, now := s.keepers(b), time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	var pages []backup.Page
	if !now.Before(b.nextWrite) {
		var err error
		pages, err = b.pages.Sealed()
		s.warn("sealing the backup", err)
	}
	poll, started := !now.Before(b.nextPoll), map[int]int{}
	for _, k := range keepers {
		if started[k.stage] == visitsPerStage || !k.tryTake() {
			continue
		}
		behind := slices.ContainsFunc(pages, func(p backup.Page) bool { return k.lacks(s.config.Host.ID(), p) })
		retry := k.since == 0 && now.Sub(k.visited) >= backupPeriod
		if !behind && !retry && !poll {
			k.release()
			continue
		}
		if behind {
			b.nextWrite = now.Add(backupPeriod)
		}
		poll, b.nextPoll, k.visited = false, now.Add(backupPollPeriod), now
		started[k.stage]++
		s.tasks.Go(func() {
			defer k.release()
			if err := s.visit(s.ctx, b, k); err != nil {
				s.config.Logger.Debug("ledger: backing up", "peer", k.id, "error", err)
			}
		})
	}
}

func (k *keeper) tryTake() bool {
	select {
	case k.busy <- struct{}{}:
		return true
	default:
		return false
	}
}

func (k *keeper) release() { <-k.busy }

func (k *keeper) lacks(self peer.ID, page backup.Page) bool {
	return k.has[backup.Name{Entry: self, Number: page.Number}] != page.Digest
}

// flushBackups brings a round of holders up to date at once.
func (s *Service) flushBackups(ctx context.Context) {
	b := s.backups.Load()
	if b == nil {
		return
	}
	var visits sync.WaitGroup
	started := map[int]int{}
	for _, k := range s.keepers(b) {
		if started[k.stage]++; started[k.stage] > visitsPerStage {
			continue
		}
		visits.Go(func() {
			select {
			case k.busy <- struct{}{}:
				defer k.release()
				_ = s.visit(ctx, b, k) // The next run writes what is left.
			case <-ctx.Done():
			}
		})
	}
	visits.Wait()
}

func (s *Service) visit(ctx context.Context, b *backups, k *keeper) error {
	if err := s.readBackups(ctx, b, k); err != nil {
		return err
	}
	b.mu.Lock()
	last := len(b.unread) == 1 && b.unread[k.stage]
	delete(b.unread, k.stage)
	b.mu.Unlock()
	if last {
		s.waiters.wakeAll()
	}
	pages, err := b.pages.Sealed()
	self := s.config.Host.ID()
	for _, page := range pages {
		if !k.lacks(self, page) {
			continue
		}
		if _, err := writeCall.Do(ctx, s.config.Host, k.id, sealedPage{Number: page.Number, Body: wire.Body{Bytes: page.Sealed}}); err != nil {
			return err
		}
		name := backup.Name{Entry: self, Number: page.Number}
		k.has[name] = page.Digest
		b.mu.Lock()
		b.merged[name] = page.Digest
		b.nextWrite = b.nextWrite.Add(time.Duration(len(page.Sealed)) * time.Second / backupBytesPerSecond)
		b.mu.Unlock()
	}
	return err
}

// readBackups merges every page of a holder's that may be news.
func (s *Service) readBackups(ctx context.Context, b *backups, k *keeper) error {
	listing, err := listCall.Do(ctx, s.config.Host, k.id, listRequest{Since: k.since})
	if err != nil {
		return err
	}
	bad := 0
	for _, listed := range listing.Pages {
		if _, known := k.has[listed.Name]; !known && len(k.has) >= backup.MaxStored || bad == maxBadPages {
			return errors.New("the holder lists too many pages that no entry sealed")
		}
		b.mu.Lock()
		merged := b.merged[listed.Name]
		b.mu.Unlock()
		if listed.Digest != merged && listed.Digest != k.has[listed.Name] {
			page, err := readCall.Do(ctx, s.config.Host, k.id, listed.Name)
			if err != nil {
				return err
			}
			if accounts, err := b.pages.Open(listed.Entry, page.Bytes); err != nil || !listed.IsValid() { // One page under ever more names would fill merged.
				bad++
			} else {
				s.recall(listed.Entry, accounts)
				b.mu.Lock()
				b.merged[listed.Name] = backup.Digest(page.Bytes)
				b.mu.Unlock()
			}
		}
		k.has[listed.Name] = listed.Digest
	}
	k.since = cmp.Or(listing.Until, 1)
	return nil
}

// recall merges accounts that an entry sealed. By its return, they are in our own pages.
func (s *Service) recall(entry peer.ID, accounts []book.Account) {
	var failure error
	s.mu.Lock()
	for _, a := range accounts {
		failure = cmp.Or(failure, s.book.RecallAccount(entry, a))
	}
	s.mu.Unlock()
	s.warn("merging a backup", cmp.Or(failure, s.save()))
}
