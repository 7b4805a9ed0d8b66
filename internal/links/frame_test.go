package links

import (
	"encoding/hex"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

func TestRowsKeepTheirPrecisionWhateverTheirLength(t *testing.T) {
	const width = 48
	random := rand.New(rand.NewPCG(1, 2))
	scales := []float64{0, 1e-12, 1, 25821, 1e12}
	var x []float32
	for _, scale := range scales {
		for range width {
			x = append(x, float32(scale*random.NormFloat64()))
		}
	}
	if exact, err := rowsF32.decode(rowsF32.encode(x, width), width); err != nil || !slices.Equal(exact, x) {
		t.Errorf("f32 rows changed (%v)", err)
	}
	got, err := rowsScaledF16.decode(rowsScaledF16.encode(x, width), width)
	if err != nil {
		t.Fatal(err)
	}
	for i := range x {
		if math.Abs(float64(got[i]-x[i])) > 1e-3*scales[i/width] {
			t.Fatalf("value %d: %g became %g", i, x[i], got[i])
		}
	}
}

func TestRowsThatAreNotFiniteAreRefused(t *testing.T) {
	for _, format := range []rowFormat{rowsF32, rowsScaledF16} {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 3e38} {
			if _, err := format.decode(format.encode([]float32{1, float32(bad)}, 2), 2); !errors.Is(err, ErrNotFinite) {
				t.Errorf("format %d, %v: got %v", format, bad, err)
			}
		}
	}
}

func TestTheHeaderIsPinned(t *testing.T) {
	header := frameHeader{fixedHeader{Session{1}, transform.LinkID{2}, transform.EpochID{3}, Run{Position: 4, Tokens: 6, Keep: 5}, 7, rowsScaledF16, 0}, make([]byte, sealBytes)}
	const zeros = "000000000000000000000000000000"
	want := "01" + zeros + "02" + zeros + "03" + zeros + "04000000" + "06000000" + "05000000" + "07000000" + "02" + "0100" + "00" + zeros
	if got := hex.EncodeToString(header.encode()); got != want {
		t.Errorf("got %s", got)
	}
	if got, err := decodeHeader(append(header.encode(), "a later field"...)); err != nil || !reflect.DeepEqual(got, header) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAHolderTakesOnlyTheFramesThatTheEntryOrdered(t *testing.T) {
	sealed := func() Frame {
		frame := Frame{Run: Run{Tokens: 3, Keep: 1}}
		(&Sealer{Key: []byte("first")}).Seal(&frame)
		(&Sealer{Key: []byte("second")}).Seal(&frame)
		return frame
	}
	first, second, frame, replay := Sealer{Key: []byte("first")}, Sealer{Key: []byte("second")}, sealed(), sealed()
	if !first.Break(&frame) || !second.Break(&frame) || len(frame.Seals) > 0 {
		t.Error("an honest frame was refused")
	}
	if first.Break(&replay) {
		t.Error("a repeated frame passed")
	}
	for _, run := range []Run{{Position: 1, Tokens: 3, Keep: 1}, {Tokens: 256, Keep: 1}, {Tokens: 3}} {
		if altered := (Frame{Run: run, Seals: sealed().Seals}); (&Sealer{Key: []byte("first")}).Break(&altered) {
			t.Errorf("%+v passed", run)
		}
	}
}

func FuzzFrame(f *testing.F) {
	header := frameHeader{fixedHeader: fixedHeader{Run: Run{Tokens: 2, Keep: 1}, Format: rowsScaledF16}}
	f.Add(header.encode(), rowsScaledF16.encode([]float32{1, 2, 3, 4}, 2))
	f.Fuzz(func(t *testing.T, encoded, body []byte) {
		header, err := decodeHeader(encoded)
		if err != nil {
			return
		}
		x, err := header.Format.decode(body, 2)
		if err == nil && (len(x) > 2*MaxFrameTokens || header.Keep > header.Tokens || slices.ContainsFunc(x, func(v float32) bool { return v != v })) {
			t.Errorf("accepted %+v with %v", header, x)
		}
	})
}

func TestARetiredPortLastsUntilItsFramesDrainAndIsThenErased(t *testing.T) {
	pool := engine.NewPool(1)
	works := func(p *port) bool {
		x := []float32{3}
		p.Apply(pool, x, x)
		return x[0] == 3
	}
	k := &link{side: transform.In, ports: map[transform.EpochID]*port{}}
	for epoch := range byte(3) {
		k.serve(transform.EpochID{epoch}, engine.NewPort([]float32{1}, 1, model.F32))
	}
	queued := k.borrow(transform.EpochID{0})
	k.retire(transform.EpochID{0})
	k.retire(transform.EpochID{1})
	if k.borrow(transform.EpochID{0}) != nil || !works(queued) {
		t.Fatal("a retired epoch must take no new frames, and still serve the queued one")
	}
	if queued.release(); works(queued) {
		t.Error("the port outlived its last frame")
	}
}
