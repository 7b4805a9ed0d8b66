package seat

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/net/roster"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

const (
	presenceTimeout = 10 * time.Second
	// An idle holder's pace is halved this often, so a slow one is tried again, and equal ones take turns.
	paceHalfLife = time.Second
)

var errUnasked = wire.Refuse(wire.Invalid, "a reply came that was not asked for, or has the wrong size")

// A line is an entry's channel to one holder.
type line struct {
	Holder
	layout  blind.Layout
	books   Books
	channel *wire.Channel

	mu      sync.Mutex
	pending []call // oldest first
	ended   bool
	account meter
	// pace is the recent time for a unit of work, as of used.
	pace float64
	used time.Time
}

type call struct {
	blind.Request
	replyBytes int
	price      uint64
	sent       time.Time
	unwatch    func()
	// outcomes has room for this call's.
	outcomes chan<- outcome
}

// An outcome is a reply, or why none will come.
type outcome struct {
	from  *line
	reply wire.Packet
	err   error
	// lost says that the line ended, and not that the holder refused.
	lost bool
}

// work is about the nanoseconds that a product takes on a slow machine, where eight tokens cost as much as reading the share.
func work(layout blind.Layout, r blind.Request) float64 {
	return float64(siteBytes(layout, r)) * (1 + float64(r.Tokens)/8)
}

// dial makes sure that the other end is the process that was leased, and not a copy of its folder.
func (s *Stage) dial(ctx context.Context, h Holder) (*line, error) {
	channel, err := productLine(s.Weights).Open(ctx, s.Host, h.ID)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { channel.Close(nil) })()
	var presence roster.Presence
	if err = channel.Expect(kindPresent, presenceTimeout, &presence); err == nil {
		if run, _ := s.Members.RunOf(presence); run != h.Run {
			err = wire.Refuse(wire.Displaced, "another run of this holder has the lease")
		}
	}
	if err != nil {
		channel.Close(err)
		return nil, err
	}
	return &line{Holder: h, layout: s.Layout, books: s.Books, channel: channel}, nil
}

// ask reports whether the request went out. If so, outcomes gets exactly one.
func (l *line) ask(epoch refresh.Epoch, r blind.Request, values []byte, outcomes chan<- outcome) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended || len(l.pending) == maxPending {
		return false
	}
	_, replyBytes, _ := l.layout.Sizes(r) // The holder refuses a request that does not fit.
	price := l.books.Price()
	l.pending = append(l.pending, call{Request: r, price: price, replyBytes: replyBytes, sent: time.Now(), unwatch: l.channel.Watch(), outcomes: outcomes})
	l.channel.SendPacket(requestPacket(epoch, r, price, values))
	return true
}

// cost ranks the holder among those of its seat.
func (l *line) cost(now time.Time) float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pace * math.Exp2(-float64(now.Sub(l.used))/float64(paceHalfLife))
}

// read hands out replies until the channel ends, and then fails the calls that are left.
func (l *line) read() {
	var err error
	for err == nil {
		var packet wire.Packet
		if packet, err = l.channel.Receive(); err == nil {
			err = l.hear(packet)
		}
	}
	l.channel.Close(err)
	l.mu.Lock()
	defer l.mu.Unlock()
	unseen := 0
	for _, c := range l.pending {
		var tokens int
		tokens, l.account = l.account.add(l.layout, c.Request)
		unseen += tokens
		c.unwatch()
		c.outcomes <- outcome{from: l, err: err, lost: true}
	}
	if l.pending, l.ended = nil, true; unseen > 0 {
		l.books.Doubt(l.ID, unseen)
	}
}

// hear pays for every reply, even a late one or one of a failed check. The holder has counted it, and may well be honest.
func (l *line) hear(packet wire.Packet) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == 0 {
		return errUnasked
	}
	c, now, result := l.pending[0], time.Now(), outcome{from: l}
	sample := float64(now.Sub(c.sent)) / work(l.layout, c.Request)
	switch {
	case packet.Kind == kindRefused:
		refusal := new(wire.Refusal)
		if err := packet.Decode(refusal); err != nil {
			return err
		}
		// Refusing blames nobody, but it must not make a holder look fast.
		result.err, l.pace = errors.New(refusal.Error()), min(4*max(l.pace, sample), 1000*sample)
	case packet.Kind == kindReply && len(packet.Body) == c.replyBytes:
		var tokens int
		if tokens, l.account = l.account.add(l.layout, c.Request); tokens > 0 {
			l.books.Owe(l.ID, tokens, l.layout.Layers.Len(), c.price)
		}
		if result.reply = packet; l.pace == 0 {
			l.pace = sample
		}
		l.pace += (sample - l.pace) / 8
	default:
		return errUnasked
	}
	l.pending, l.used = slices.Delete(l.pending, 0, 1), now
	c.unwatch()
	c.outcomes <- result
	return nil
}

// Books are an entry's accounts with its holders. *ledger.Service has the rules.
type Books interface {
	// Price is that of a layer now. Each request names it, so that both ends count the same while it changes.
	Price() uint64
	Owe(holder peer.ID, tokens, layers int, price uint64)
	Doubt(holder peer.ID, tokens int)
}
