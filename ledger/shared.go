package ledger

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
)

const (
	// A process that has the ledger looks this often for another that wants it.
	turnPoll = 25 * time.Millisecond
	// It lets go unasked after this long with nothing to do, so that suspending an idle process stops no other.
	idleTurn = 5 * time.Second
	// Counts alone wait this long for the next turn, so that two busy processes do not spend their time changing places.
	turnPause = time.Second
	// How long the end of a turn waits for a payee. What is left is saved, and paid in a later turn.
	turnFlush = 3 * time.Second
	// How long a greeting waits for a turn. A session can begin without one.
	greetPatience = 5 * time.Second
)

var errNoTurn = errors.New("another process has this client's ledger")

// Shared is a client's ledger, as one of the processes that use its folder has it. They take turns to open it, so there is one count
// and one series of receipts. Between its turns a process keeps its counts in memory, and if it dies with them, that is a crash like any other.
type Shared struct {
	config   Config
	dir      folder.Dir
	presence folder.Presence

	wanted, urgent backoff.Nudge
	stop           context.CancelFunc
	stopped        chan struct{}

	mu      sync.Mutex
	turn    *turn // nil between turns
	waiting []func(*turn)
	used    time.Time
}

// A turn is one stretch of having the folder's lock and the ledger open.
type turn struct {
	*Service
	unlock    func() error
	greetings sync.WaitGroup
}

// OpenShared takes over the folder's lock, even if it fails. ctx bounds only the start. Close it before the host.
func OpenShared(ctx context.Context, c Config, unlock func() error) (_ *Shared, err error) {
	s := &Shared{config: c.withDefaults(), dir: folder.Dir(c.Dir), wanted: backoff.NewNudge(), urgent: backoff.NewNudge(), stopped: make(chan struct{})}
	if s.presence, err = s.dir.Arrive(); err != nil {
		return nil, errors.Join(err, unlock())
	}
	if err := s.open(ctx, unlock); err != nil {
		return nil, errors.Join(err, s.presence.Depart())
	}
	ctx, s.stop = context.WithCancel(context.Background())
	go s.takeTurns(ctx)
	return s, nil
}

// Owe is Tariff.Owe, for an entry's tokens.
func (s *Shared) Owe(entry peer.ID, tokens int, prices manifest.Prices) {
	s.inTurn(func(t *turn) { t.At(prices).Owe(entry, tokens, 0) })
}

// Doubt is Service.Doubt.
func (s *Shared) Doubt(payee peer.ID, tokens int) { s.inTurn(func(t *turn) { t.Doubt(payee, tokens) }) }

// Greet is Service.Greet.
func (s *Shared) Greet(ctx context.Context, payee peer.ID) error {
	began, done := make(chan struct{}), make(chan error, 1)
	s.inTurn(func(t *turn) {
		close(began)
		t.greetings.Go(func() {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(t.ctx, cancel)()
			done <- t.Greet(ctx, payee)
		})
	})
	s.urgent.Send()
	select {
	case <-began:
		return <-done
	case <-time.After(greetPatience):
		return errNoTurn
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Report sums the receipts of all the folder's processes.
func (s *Shared) Report() Report {
	open := make(chan *Service, 1)
	s.inTurn(func(t *turn) { open <- t.Service }) // Only an open ledger hears of others' contributions.
	select {
	case service := <-open:
		return service.Report()
	default:
		snapshot, _ := readSnapshotFile(s.config.Dir) // The next turn replaces a damaged one.
		return snapshot.Report()
	}
}

// inTurn calls work, which must not block, now or when the next turn begins.
func (s *Shared) inTurn(work func(*turn)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used = time.Now(); s.turn != nil {
		work(s.turn)
		return
	}
	s.waiting = append(s.waiting, work)
	s.wanted.Send()
}

func (s *Shared) isWaiting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.waiting) > 0
}

// takeTurns alone begins and ends turns, until Close.
func (s *Shared) takeTurns(ctx context.Context) {
	defer close(s.stopped)
	for s.keepTurn(ctx) {
		warn(ctx, s.config.Logger, "saving", s.endTurn())
		for failed := false; s.turn == nil; {
			backoff.Sleep(ctx, turnPause, s.urgent)
			for !s.isWaiting() && ctx.Err() == nil {
				backoff.Sleep(ctx, time.Hour, s.wanted)
			}
			if ctx.Err() != nil {
				return
			}
			if err := s.beginTurn(ctx); err != nil && !failed {
				warn(ctx, s.config.Logger, "payments are waiting", err)
				failed = true
			}
		}
	}
}

// keepTurn returns true when it is time to end the turn, and false at Close.
func (s *Shared) keepTurn(ctx context.Context) bool {
	for looked := time.Now(); backoff.Sleep(ctx, turnPoll, nil); {
		s.mu.Lock()
		idle := time.Since(s.used) > idleTurn
		s.mu.Unlock()
		if idle || s.dir.IsWanted() {
			return true
		}
		if time.Since(looked) > payPeriod {
			s.allowForCrashes(s.turn.Service)
			looked = time.Now()
		}
	}
	return false
}

func (s *Shared) beginTurn(ctx context.Context) error {
	unlock, err := s.dir.TakeTurn(ctx, s.dir.Lock)
	if err != nil {
		return err
	}
	return s.open(ctx, unlock)
}

func (s *Shared) open(ctx context.Context, unlock func() error) error {
	service, err := Open(ctx, s.config)
	if err != nil {
		return errors.Join(err, unlock())
	}
	s.allowForCrashes(service)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn, s.used = &turn{Service: service, unlock: unlock}, time.Now()
	for _, work := range s.waiting {
		work(s.turn)
	}
	s.waiting = nil
	return nil
}

// allowForCrashes lets payees bill for what a process had counted when it died between its turns.
func (s *Shared) allowForCrashes(service *Service) {
	crashed := s.dir.Crashed()
	if len(crashed) == 0 {
		return
	}
	service.mu.Lock()
	service.book.NoteCrash()
	service.mu.Unlock()
	if service.save() == nil {
		for _, presence := range crashed {
			_ = presence.Depart() // Allowances do not pile up, so noting it twice does no harm.
		}
	}
}

func (s *Shared) endTurn() error {
	s.mu.Lock()
	t := s.turn
	s.turn = nil
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), turnFlush)
	defer cancel()
	stop := context.AfterFunc(ctx, t.cancel)
	t.greetings.Wait()
	stop()
	_ = t.Flush(ctx)
	return errors.Join(t.Close(), t.unlock())
}

// Close pays what is owed, and lets go of the folder. Call it once.
func (s *Shared) Close() error {
	s.stop()
	<-s.stopped
	if s.turn == nil && s.isWaiting() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*turnFlush)
		defer cancel()
		if s.beginTurn(ctx) != nil {
			return s.presence.Abandon() // Whoever has the next turn pays the bill.
		}
	}
	if s.turn == nil {
		return s.presence.Depart()
	}
	return errors.Join(s.endTurn(), s.presence.Depart())
}
