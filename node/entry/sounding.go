package entry

import (
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/node/control"
	"github.com/gimbal/gimbal/node/entry/session"
	"github.com/gimbal/gimbal/routing"
)

// How often each holder may have the entry ask all the others.
var soundRate = wire.Rate{PerSecond: 1, Burst: 5}

// soundings find the holders that have died without a word, when somebody asks how the ring fares. An idle channel would take
// half a minute. They change only what is reported: sessions watch their own channels.
type soundings struct {
	holders *holders
	adviser *adviser
	rate    *wire.Limiter
	rounds  singleflight.Group
}

func (s *soundings) sound() {
	_, _, _ = s.rounds.Do("", func() (any, error) {
		var channels []*wire.Channel
		for _, h := range s.holders.snapshot() {
			channels = append(channels, h.channel)
		}
		wire.Sound(channels)
		s.adviser.advise()
		return nil, nil
	})
}

// answer follows any new advice on the holder's channel.
func (s *soundings) answer(h *holder) {
	if s.rate.Take(h.ID, time.Now()) == nil {
		s.sound()
	}
	h.channel.Send(control.KindSounded, struct{}{})
}

// Sound brings Ring up to date with holders that have fallen silent. It takes a round trip, and two seconds if one has.
func (e *Entry) Sound() { e.soundings.sound() }

// answering is the ring without the holders that were silent at the last sounding.
func (t *holders) answering(router *session.Router) *routing.Ring {
	return router.Ring(session.Need{}, func(candidate *routing.Holder) bool {
		h := t.get(candidate.ID)
		return h != nil && !h.channel.Silent()
	})
}
