package links

import (
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/stage"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform"
)

const bundleWidth = 32

// countdown is a party of so many.
type countdown int

func (c *countdown) Depart() bool { *c--; return *c <= 0 }

func newBundlingPair(t *testing.T) *linkedPair {
	p := newLinkedPair(t, bundleWidth)
	p.up.path.pool, p.down.path.pool = engine.NewPool(1), engine.NewPool(1)
	p.rotateUntil(1) // The ports are then not the identity.
	return p
}

// passages opens a session at both ends of the first link.
func (p *linkedPair) passages(session byte, party Party) (up, down *Passage) {
	open := func(l *Links, in, out byte) *Passage {
		passage := &Passage{
			path: l.path, session: Session{session}, party: party, format: l.path.format, arrivals: make(chan arrival, MaxInFlight), faults: make(chan error, 1),
			in: side{id: transform.LinkID{in}, channel: l.channels[1]}, out: side{id: transform.LinkID{out}, channel: l.channels[1]},
		}
		if !l.path.add(passage) {
			p.Fatal("the links are not live")
		}
		passage.servedAt = passage.out.served
		return passage
	}
	return open(p.up, 2, 1), open(p.down, 1, 2)
}

func TestABatchCrossesAsItsFramesWouldAlone(t *testing.T) {
	p, random, party := newBundlingPair(t), rand.New(rand.NewPCG(1, 2)), new(countdown)
	var ups, downs [maxBundleFrames + 6]*Passage
	for i := range ups {
		ups[i], downs[i] = p.passages(byte(i), party)
	}
	for round := range 30 {
		sessions, frames, rows := 1+random.IntN(len(ups)), []Frame{}, [][]float32{}
		if round == 0 {
			sessions = len(ups)
		}
		*party = countdown(sessions + round%2) // In odd rounds, one session never sends.
		for i := range sessions {
			x := make([]float32, bundleWidth*[]int{1, 0, 1, 5, stage.DecodeTokens, stage.DecodeTokens + 1}[random.IntN(1+round%6)])
			for k := range x {
				x[k] = random.Float32()
			}
			list := func(n int) []byte { return slices.Repeat([]byte{byte(i + n)}, n) }
			frame := func() Frame {
				return Frame{Run: Run{Position: uint32(i), Tokens: 20, Growth: tree.Growth{Grafts: list(1), Slots: list(2), Parents: list(2)}}, Seals: list(round*2*sealBytes + sealBytes)}
			}
			frames, rows = append(frames, frame()), append(rows, slices.Clone(x))
			sent := frame()
			p.must(ups[i].Send(sent, x))
			clear(x) // The sender may use its memory again.
			clear(sent.Seals)
			clear(sent.Growth.Slots)
		}
		for i := range sessions {
			frame, got, err := downs[i].Receive(t.Context())
			p.must(err)
			if got = slices.Clone(got); !reflect.DeepEqual(frame, frames[i]) {
				t.Fatalf("round %d: got %+v, want %+v", round, frame, frames[i])
			}
			p.must(ups[i].send(frames[i], rows[i], func(*port) {}))
			if _, want, err := downs[i].Receive(t.Context()); err != nil || !slices.Equal(got, want) {
				t.Fatalf("round %d, session %d: the states differ, with %v", round, i, err)
			}
		}
	}
}

func TestABadFrameInABundleEndsOnlyItsOwnSession(t *testing.T) {
	p, party := newBundlingPair(t), new(countdown)
	var downs []*Passage
	var frames []bundled
	for i := range byte(4) {
		up, down := p.passages(i, party)
		downs, frames = append(downs, down), append(frames, bundled{header: frameHeader{up.session, up.out.id, up.out.newest.epoch, Frame{Run: Run{Tokens: 1}}, rowsF32}, rows: 1})
	}
	downs[3].party = nil // as in training
	x := slices.Repeat([]float32{1}, 4*bundleWidth)
	x[bundleWidth] = float32(math.NaN())
	p.must(p.down.path.deliverBundle(downs[0].in.neighbour, packBundle(frames, x, bundleWidth)))
	for i, down := range downs {
		_, got, err := down.Receive(t.Context())
		if bad := i%2 == 1; (err != nil) != bad || errors.Is(err, ErrNotFinite) != (i == 1) || !bad && !(peak(got) < bundleWidth) {
			t.Errorf("session %d got %v and %v", i, got, err)
		}
	}
}

func TestFramesWaitForTheLastOfTheirBatch(t *testing.T) {
	p, party := newBundlingPair(t), countdown(2)
	first, arrived := p.passages(1, &party)
	second, _ := p.passages(2, &party)
	// A loaded machine may keep the second sender for longer than the first waits.
	for range 100 {
		party = 2
		for _, up := range []*Passage{first, second} {
			p.must(up.Send(Frame{Run: Run{Tokens: 1}}, make([]float32, bundleWidth)))
		}
		if a := <-arrived.arrivals; a.bundle != nil && len(a.bundle.frames) == 2 {
			return
		}
	}
	t.Error("the frames came one by one")
}

func FuzzBundle(f *testing.F) {
	frame := bundled{header: frameHeader{Frame: Frame{Run: Run{Tokens: 2}, Seals: make([]byte, sealBytes)}, Format: rowsScaledF16}, rows: 2}
	packet := packBundle([]bundled{frame, frame}, make([]float32, 4*bundleWidth), bundleWidth)
	f.Add(packet.Header, packet.Body)
	f.Add(packet.Header[:len(packet.Header)-1], packet.Body)
	f.Add(packet.Header, packet.Body[:len(packet.Body)/2])
	f.Add([]byte{}, []byte{})
	path := newDataPath(bundleWidth, rowsF32, engine.NewPool(1))
	zero := &port{Port: engine.NewPort(make([]float32, bundleWidth*bundleWidth), bundleWidth, "f32")}
	f.Fuzz(func(t *testing.T, header, body []byte) {
		b, err := unpackBundle(wire.Packet{Header: header, Body: body}, bundleWidth)
		if err != nil {
			return
		}
		for i, frame := range b.frames {
			if x, _ := b.states(i, zero, path); len(x) != frame.rows*bundleWidth || len(b.x) > maxFrameTokens*bundleWidth {
				t.Errorf("a frame of %d rows has %d values", frame.rows, len(x))
			}
		}
	})
}
