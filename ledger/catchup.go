package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/gimbal/gimbal/internal/base/backoff"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/ledger/record"
)

const (
	catchUpPage = 256 // records
	// Gossip sent just after a connection opens can miss it, so the pause starts short and doubles.
	firstCatchUpPause = 2 * time.Second
	lastCatchUpPause  = time.Minute
	// A summary lists every record, so a large board asks less often, and its cost stays level.
	restPerRecord = 200 * time.Millisecond
	glanceTimeout = time.Second
)

type summary struct{ wire.Body }

type page struct {
	Records []*record.Record `json:"records"`
}

var catchUpCall = wire.Call[summary, page]{
	Protocol: wire.ID("ledger/catchup"), MaxRequest: record.MaxSummary + 1024, MaxReply: catchUpPage * maxRecordBytes,
	Timeout: time.Minute, Rate: wire.Rate{PerSecond: 1, Burst: 20},
}

func (p *publicRecord) guardMembers(_ context.Context, from peer.ID) error {
	if _, ok := p.member(from); !ok {
		return wire.Refuse(wire.Denied, "only members may read the ledger")
	}
	return nil
}

func (p *publicRecord) handleCatchUp(_ context.Context, _ peer.ID, theirs summary) (page, error) {
	records, err := p.board.Newer(theirs.Bytes, catchUpPage)
	if err != nil {
		return page{}, wire.Refuse(wire.Invalid, "%v", err)
	}
	return page{Records: records}, nil
}

// catchUp fetches one page of what a peer has and we lack, and reports whether there is more.
func (p *publicRecord) catchUp(ctx context.Context, from peer.ID) (more bool, err error) {
	got, err := catchUpCall.Do(ctx, p.host, from, summary{wire.Body{Bytes: p.board.Summary()}})
	if err != nil {
		return false, err
	}
	if len(got.Records) > catchUpPage {
		return false, fmt.Errorf("a page of %d records is over the limit of %d", len(got.Records), catchUpPage)
	}
	before := p.board.Len()
	for _, r := range got.Records {
		if err := p.merge(r); err != nil && !errors.Is(err, record.ErrBoardFull) {
			return false, err
		}
	}
	// Mere updates never run out on a busy network, so only a page of new pairs calls for another at once.
	return p.board.Len()-before >= catchUpPage/2, nil
}

// glance lets a client that is about to exit see the contributions, if that is quick.
func (p *publicRecord) glance(ctx context.Context, entry peer.ID) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	_, _ = p.catchUp(ctx, entry) // The next run tries again.
}

// keepUp repairs what gossip missed, by asking a member at random: soon after meeting one, and then ever less often.
func (p *publicRecord) keepUp(ctx context.Context) {
	var known []peer.ID
	var next, rested time.Time
	pause := firstCatchUpPause
	for backoff.Sleep(ctx, time.Second, nil) {
		if time.Now().Before(rested) {
			continue
		}
		members := slices.DeleteFunc(p.host.Network().Peers(), func(id peer.ID) bool { return !p.gossips(id) })
		slices.Sort(members)
		choices := slices.DeleteFunc(slices.Clone(members), func(id peer.ID) bool {
			_, found := slices.BinarySearch(known, id)
			return found
		})
		if known = members; len(choices) > 0 {
			pause = firstCatchUpPause
		} else if choices = members; len(members) == 0 || time.Now().Before(next) {
			continue
		}
		from := choices[rand.N(len(choices))]
		more, err := p.catchUp(ctx, from)
		if err != nil {
			p.log.Debug("ledger: catching up", "peer", from, "error", err)
		} else if !more {
			rested = time.Now().Add(time.Duration(p.board.Len()) * restPerRecord)
		}
		if next = time.Now(); !more {
			next, pause = next.Add(pause), min(2*pause, lastCatchUpPause)
		}
	}
}
