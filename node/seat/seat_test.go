package seat

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/wire"
	"github.com/gimbal/gimbal/transform/refresh"
)

func testLayout(t testing.TB) blind.Layout {
	config := model.Config{Architecture: model.Llama, Width: 32, Layers: 3, Heads: 2, KVHeads: 1, HeadDim: 16, FFN: 96}
	layout, err := blind.NewLayout(config, model.Range{First: 1, End: 3})
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func FuzzReadRequest(f *testing.F) {
	layout := testLayout(f)
	for _, r := range []blind.Request{{Tokens: 1}, {Site: 7, Tokens: 2, Transposed: true}, {Site: -1, Tokens: 1}, {Tokens: 1 << 30}} {
		size, _, _ := layout.Sizes(r)
		packet := requestPacket(refresh.Epoch{1, 23: 2}, r, 1, make([]byte, size))
		if _, got, _, err := readRequest(packet, layout); (err == nil) != (size > 0) || err == nil && got != r {
			f.Errorf("%+v came back as %+v, with %v", r, got, err)
		}
		f.Add(packet.Header, packet.Body)
	}
	f.Fuzz(func(t *testing.T, header, body []byte) {
		epoch, r, replyBytes, err := readRequest(wire.Packet{Kind: kindRequest, Header: header, Body: body}, layout)
		if err != nil {
			return
		}
		if !bytes.Equal(requestPacket(epoch, r, priceOf(wire.Packet{Header: header}), body).Header, header) || replyBytes < 1 || replyBytes > blind.MaxProductBytes || siteBytes(layout, r) < 1 {
			t.Errorf("%x was read as %+v, with a reply of %d bytes", header, r, replyBytes)
		}
	})
}

func TestHoldersThatTakeTurnsAreOwedEachTokenOnce(t *testing.T) {
	layout, random := testLayout(t), rand.New(rand.NewPCG(1, 2))
	for holders := 1; holders <= 4; holders++ {
		tabs, served, owed := make([]meter, holders), 0, 0
		for range 200 {
			tokens := 1 + random.IntN(20)
			served += tokens
			for site := range layout.Sites {
				at, due := random.IntN(holders), 0
				due, tabs[at] = tabs[at].add(layout, blind.Request{Site: site, Tokens: tokens})
				owed += due
			}
			if owed < served || owed >= served+holders {
				t.Fatalf("%d holders are owed %d tokens for %d", holders, owed, served)
			}
		}
	}
}

func TestOnlyAReplyThatPassesBesideNoOthersIsWrong(t *testing.T) {
	// Each reply is its error, and the check sees only their combination.
	accept := func(r [blind.SeatCount][]byte) bool { return 3*int(r[0][0])-3*int(r[1][0])+int(r[2][0]) == 0 }
	for name, c := range map[string]struct {
		errors [blind.SeatCount][]byte
		sound  [blind.SeatCount]uint
	}{
		"a lone liar":                      {errors: [...][]byte{{0}, {5}, {0}}},
		"a liar and its replacement":       {[...][]byte{{0, 0}, {5, 0}, {0}}, [...]uint{0b11, 0b10, 0b1}},
		"two of a seat agree on a lie":     {[...][]byte{{0}, {0}, {7, 7, 0}}, [...]uint{0b1, 0b1, 0b100}},
		"liars at two seats frame nobody":  {[...][]byte{{4, 0}, {0, 4}, {0, 0}}, [...]uint{0b11, 0b11, 0b11}},
		"liars at two seats do not cancel": {[...][]byte{{4, 0}, {0, 9}, {0}}, [...]uint{0b10, 0b01, 0b1}},
	} {
		var replies [blind.SeatCount][][]byte
		for seat, errors := range c.errors {
			for _, e := range errors {
				replies[seat] = append(replies[seat], []byte{e})
			}
		}
		if sound, passed := sift(replies, accept); sound != c.sound || passed != (c.sound[0] != 0) {
			t.Errorf("%s: got %b and %t, want %b", name, sound, passed, c.sound)
		}
	}
}
