package shares

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/base/keyed"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

const presenceTimeout = 10 * time.Second

// KeeperConfig describes a blind stage at an entry. Every field but Weights is required.
type KeeperConfig struct {
	Host    *p2p.Host
	Members *roster.Roster
	Log     *slog.Logger
	// Blind is the stage's index in the manifest.
	Blind int
	Key   *blind.Key
	Pace  refresh.Pace
	// Ask has one holder multiply some values.
	Ask func(ctx context.Context, holder peer.ID, epoch refresh.Epoch, r blind.Request, values []byte) ([]byte, error)
	// Changed is called, with no lock held, when the View has changed or a holder is left out of it for another reason.
	Changed func()
	// Weights is as in HolderConfig.
	Weights string
}

// A Seated is one run of a peer, and the seat that its signed grant names, from 1 to 3.
type Seated struct {
	ID, Run peer.ID
	Seat    int
}

// A Keeper drives a refresh.Keeper. It is safe for concurrent use.
type Keeper struct {
	KeeperConfig
	chunks  chunks
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    backoff.Nudge

	mu     sync.Mutex
	rules  *refresh.Keeper
	kept   keyed.Workers[Seated]
	lines  map[peer.ID]*line
	view   refresh.View
	status refresh.Status
}

// A line is the entry's channel to one holder. Keeper.mu guards it.
type line struct {
	Seated
	channel *wire.Channel
	order   *refresh.Order // in progress, since ordered
	ordered time.Time
}

// StartKeeper returns a keeper with no holders.
func StartKeeper(c KeeperConfig) *Keeper {
	secret := c.Key.Secret()
	k := &Keeper{
		KeeperConfig: c, wake: backoff.NewNudge(), kept: keyed.Workers[Seated]{}, lines: map[peer.ID]*line{},
		chunks: chunks{chunkCall(c.Blind, c.Weights), c.Host, c.Members, c.Key.Bytes()},
		rules:  refresh.NewKeeper(refresh.Config{Pace: c.Pace, Secret: secret[:], Revoked: c.Members.IsRevoked, Rand: rand.Reader}),
	}
	k.ctx, k.stop = context.WithCancel(context.Background())
	k.chunks.Serve(c.Host, c.Members.Guard("holders of seats", isHolder), k.repairChunk)
	c.Members.Watch(k.wake.Send)
	k.running.Go(func() {
		for backoff.Sleep(k.ctx, min(c.Pace.Period, c.Pace.Patience/5)/10, k.wake) {
			k.plan()
		}
	})
	return k
}

// Close ends every line, check and repair.
func (k *Keeper) Close() {
	k.Host.RemoveStreamHandler(k.chunks.Protocol)
	k.mu.Lock()
	k.stop()
	k.mu.Unlock()
	k.running.Wait()
}

// View says whom to ask for products, and whether these holders are expected to give a later epoch soon.
func (k *Keeper) View(connected []Seated) (view refresh.View, expected bool) {
	holders := make([]refresh.Holder, len(connected))
	for i, h := range connected {
		holders[i] = refresh.Holder{ID: h.ID, Seat: h.Seat}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.view, k.rules.Expects(holders)
}

// Status says how the stage stands. Its map must not be changed.
func (k *Keeper) Status() refresh.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

// Hurry asks for a refresh now.
func (k *Keeper) Hurry() { k.tell(k.rules.Hurry) }

// Recheck has the shares in use probed again, as after a wrong product.
func (k *Keeper) Recheck() { k.tell(k.rules.Recheck) }

func (k *Keeper) tell(event func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	event()
	k.wake.Send()
}

// Keep names the holders that take part: those that have a lease and are not isolated.
func (k *Keeper) Keep(holders []Seated) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.kept.Keep(k.ctx, &k.running, holders, k.keepLine)
}

func (k *Keeper) keepLine(ctx context.Context, h Seated) {
	retry := backoff.Backoff{Min: 50 * time.Millisecond, Max: 10 * time.Second}
	for ok := true; ok; ok = backoff.Sleep(ctx, retry.Next(), nil) {
		channel, err := ordersLine(k.Weights).Open(ctx, k.Host, h.ID)
		if err == nil {
			began, undo := time.Now(), context.AfterFunc(ctx, func() { channel.Close(nil) })
			err = k.read(&line{Seated: h, channel: channel})
			channel.Close(err)
			if undo(); time.Since(began) > retry.Max {
				retry.Reset()
			}
		}
		k.Log.Debug("no line for refreshes to a seat's holder", "peer", p2p.Short(h.ID), "cause", err)
	}
}

// read first makes sure that the other end is the process that was leased, and not a copy of its folder.
func (k *Keeper) read(l *line) (err error) {
	var presence roster.Presence
	if err := l.channel.Expect(kindPresent, presenceTimeout, &presence); err != nil {
		return err
	}
	if run, _ := k.Members.RunOf(presence); run != l.Run {
		return wire.Refuse(wire.Displaced, "another run of this holder has the lease")
	}
	k.tell(func() {
		k.lines[l.ID] = l
		k.rules.Lose(l.ID) // Its last run may still have a line.
	})
	defer k.tell(func() {
		if k.lines[l.ID] == l {
			delete(k.lines, l.ID)
			k.rules.Lose(l.ID)
		}
	})
	for err == nil {
		var packet wire.Packet
		if packet, err = l.channel.Receive(); err == nil {
			k.tell(func() { err = k.hear(l, packet) })
			clear(packet.Header) // It may have seeds.
		}
	}
	return err
}

func (k *Keeper) hear(l *line, packet wire.Packet) error {
	switch {
	case k.lines[l.ID] != l:
		return wire.ErrClosed
	case packet.Kind == kindReport:
		return wire.On(packet, func(report refresh.Report) error { return k.rules.Hear(l.ID, l.Seat, report) })
	case packet.Kind == kindDone && l.order != nil:
		return wire.On(packet, func(done outcome) error {
			var err error
			if l.order = nil; done.Refusal != nil {
				err = errors.New(done.Refusal.Error())
			}
			k.rules.Done(l.ID, err, time.Now())
			return nil
		})
	}
	return wire.Refuse(wire.Invalid, "a packet of kind %d was not asked for", packet.Kind)
}

func (k *Keeper) plan() {
	k.mu.Lock()
	now := time.Now()
	plan := k.rules.Plan(now)
	for _, addressed := range plan.Orders {
		l, o := k.lines[addressed.To], order{Order: addressed.Order, Within: k.Pace.Transfer - k.Pace.Patience}
		if o.Fetch != nil && o.Fetch.Sponsor != "" {
			o.Sponsor = new(k.Host.ContactOf(o.Fetch.Sponsor))
		}
		l.order, l.ordered = &o.Order, now
		l.channel.Send(kindOrder, o)
	}
	for _, l := range k.lines {
		if l.order != nil && now.Sub(l.ordered) > k.Pace.Transfer {
			l.channel.Close(fmt.Errorf("an order took more than %s", k.Pace.Transfer.Round(time.Second)))
		}
	}
	if plan.Check != nil {
		k.running.Go(func() {
			verdicts := k.probe(plan.Check)
			k.tell(func() { k.rules.Checked(verdicts, time.Now()) })
		})
	}
	view, status := k.rules.View(), k.rules.Status(now)
	changed := !reflect.DeepEqual(view, k.view) || !reflect.DeepEqual(status.Unused, k.status.Unused)
	if !view.Epoch.IsZero() && view.Epoch != k.view.Epoch {
		k.Log.Debug("a blind stage has a new epoch", "stage", string(rune('a'+k.Blind)), "epoch", view.Epoch.String(), "refreshes", status.Refreshes)
	}
	k.view, k.status = view, status
	k.mu.Unlock()
	if changed {
		k.Changed()
	}
}
