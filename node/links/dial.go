package links

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
)

const (
	// The peer with the higher ID dials this much later, so that two seldom dial each other at once.
	dialDeference = 150 * time.Millisecond
	// A channel that the mesh stops wanting stays this long, in case an answer is on its way.
	unwantedGrace = 30 * time.Second
)

// A dialer keeps a channel to one peer that the mesh wants.
type dialer struct {
	cancel context.CancelFunc
	wanted time.Time
}

func (l *Links) tendDialers() {
	now := time.Now()
	for _, id := range l.mesh.Wanted() {
		if l.dialers[id] == nil {
			ctx, cancel := context.WithCancel(l.ctx)
			l.dialers[id] = &dialer{cancel: cancel}
			l.running.Go(func() { l.dial(ctx, id) })
		}
		l.dialers[id].wanted = now
	}
	for id, d := range l.dialers {
		if now.Sub(d.wanted) > unwantedGrace {
			d.cancel()
			delete(l.dialers, id)
		}
	}
}

// channelsTo returns the open channels to a peer, whoever opened them.
func (l *Links) channelsTo(id peer.ID) []*wire.Channel {
	found := make(chan []*wire.Channel, 1)
	l.wait(func() {
		var open []*wire.Channel
		for _, channel := range l.channels {
			if channel.Peer() == id && channel.Err() == nil {
				open = append(open, channel)
			}
		}
		found <- open
	})
	select {
	case open := <-found:
		return open
	default:
		return nil
	}
}

func (l *Links) dial(ctx context.Context, id peer.ID) {
	retry := backoff.Backoff{Min: 100 * time.Millisecond, Max: 20 * time.Second}
	var wait, deference time.Duration
	if l.Self.ID > id {
		deference = dialDeference
	}
	for ; backoff.Sleep(ctx, wait+deference, nil); wait = retry.Next() {
		began := time.Now()
		if open := l.channelsTo(id); len(open) > 0 {
			backoff.Sleep(ctx, time.Hour, open[0].Done())
		} else if err := l.connect(ctx, id); err != nil {
			l.Log.Debug("cannot reach a neighbour", "error", err)
			continue
		}
		if time.Since(began) > time.Second {
			retry.Reset()
		}
	}
}

// connect returns when the channel that it opens ends.
func (l *Links) connect(ctx context.Context, id peer.ID) error {
	if _, err := l.Members.Greet(ctx, id); err != nil || len(l.channelsTo(id)) > 0 {
		return err
	}
	channel, err := l.line.Open(ctx, l.Host, id)
	if err != nil {
		return err
	}
	defer channel.Close(nil)
	defer context.AfterFunc(ctx, func() { channel.Close(nil) })()
	l.carry(channel)
	return nil
}
