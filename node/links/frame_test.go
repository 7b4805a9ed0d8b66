package links

import (
	"encoding/hex"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/tree"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/transform"
)

func roundTrip(f rowFormat, x []float32, width int) ([]float32, error) {
	body := f.appendRows(nil, x, width)
	rows, err := f.countRows(body, width)
	got := make([]float32, rows*width)
	return got, errors.Join(err, f.decode(got, body, width))
}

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
	for format, tolerance := range map[rowFormat]float64{rowsF32: 0, rowsScaledF16: 1e-3, rowsInt8: 1.6e-2} {
		got, err := roundTrip(format, x, width)
		if err != nil || len(got) != len(x) {
			t.Fatalf("format %d: %d values (%v)", format, len(got), err)
		}
		for i := range x {
			if math.Abs(float64(got[i]-x[i])) > tolerance*scales[i/width] {
				t.Fatalf("format %d, value %d: %g became %g", format, i, x[i], got[i])
			}
		}
	}
}

func TestRowsThatAreNotFiniteAreRefused(t *testing.T) {
	for _, format := range []rowFormat{rowsF32, rowsScaledF16, rowsInt8} {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 3e38} {
			if _, err := roundTrip(format, []float32{1, float32(bad)}, 2); !errors.Is(err, ErrNotFinite) {
				t.Errorf("format %d, %v: got %v", format, bad, err)
			}
		}
	}
}

func TestOnlyQuantisedShardsMayUseEightBits(t *testing.T) {
	for quant, allowed := range map[model.Quant]bool{model.F32: false, model.F16: false, model.Q8_0: true, model.Q4_0: true} {
		if err := CheckWire("q8", quant); (err == nil) != allowed || CheckWire("", quant) != nil || CheckWire("q4", quant) == nil {
			t.Errorf("%s: got %v", quant, err)
		}
	}
}

func TestTheFormatsArePinned(t *testing.T) {
	header := frameHeader{Session{1}, transform.LinkID{2}, transform.EpochID{3}, Frame{Run{Position: 4, Tokens: 6, Keep: 5, Growth: tree.Growth{Grafts: []uint8{8, 9}, Slots: []uint8{10}, Parents: []uint8{11}}}, 7, make([]byte, sealBytes)}, rowsScaledF16}
	const zeros = "000000000000000000000000000000"
	want := "01" + zeros + "02" + zeros + "03" + zeros + "04000000" + "06000000" + "05000000" + "0201" + "08090a0b" + "07000000" + "02" + "0100" + "0000" + zeros
	if got := hex.EncodeToString(header.appendTo(nil)); got != want {
		t.Errorf("got %s", got)
	}
	if got, err := decodeHeader(append(header.appendTo(nil), "a later field"...)); err != nil || !reflect.DeepEqual(got, header) {
		t.Errorf("got %+v, %v", got, err)
	}
	for format, want := range map[rowFormat]string{rowsF32: "0000fe42000000c0", rowsScaledF16: "0000fe42003c08a4", rowsInt8: "813f7efe"} {
		if got := hex.EncodeToString(format.appendRows(nil, []float32{127, -2}, 2)); got != want {
			t.Errorf("format %d: got %s", format, got)
		}
	}
}

func TestAHolderTakesOnlyTheFramesThatTheEntryOrdered(t *testing.T) {
	sealed := func() Frame {
		frame := Frame{Run: Run{Tokens: 3, Keep: 1}}
		(&Sealer{Key: []byte("first")}).Seal(&frame, Skip)
		(&Sealer{Key: []byte("second")}).Seal(&frame, 0)
		return frame
	}
	passes := func(s *Sealer, frame *Frame, want Task) bool {
		task, ok := s.Break(frame)
		return ok && task == want
	}
	first, second, frame, replay := Sealer{Key: []byte("first")}, Sealer{Key: []byte("second")}, sealed(), sealed()
	if !passes(&first, &frame, Skip) || !passes(&second, &frame, 0) || len(frame.Seals) > 0 {
		t.Error("an honest frame was refused")
	}
	if passes(&first, &replay, Skip) {
		t.Error("a repeated frame passed")
	}
	for _, run := range []Run{{Position: 1, Tokens: 3, Keep: 1}, {Tokens: 256, Keep: 1}, {Tokens: 3}} {
		if passes(&Sealer{Key: []byte("first")}, &Frame{Run: run, Seals: sealed().Seals}, Skip) {
			t.Errorf("%+v passed", run)
		}
	}
	frame = sealed()
	if frame.Seals[0] = 0; passes(&Sealer{Key: []byte("first")}, &frame, 0) {
		t.Error("a replay was turned into paid work")
	}
}

func FuzzFrame(f *testing.F) {
	for _, format := range []rowFormat{rowsF32, rowsScaledF16, rowsInt8} {
		header := frameHeader{Frame: Frame{Run: Run{Tokens: 2, Keep: 1}}, Format: format}
		f.Add(header.appendTo(nil), format.appendRows(nil, []float32{1, 2, 3, 4}, 2))
	}
	f.Fuzz(func(t *testing.T, encoded, body []byte) {
		header, err := decodeHeader(encoded)
		if err != nil {
			return
		}
		rows, err := header.Format.countRows(body, 2)
		x := make([]float32, 2*rows)
		if err == nil && header.Format.decode(x, body, 2) == nil &&
			(rows > maxFrameTokens || header.Keep > header.Tokens || slices.ContainsFunc(x, func(v float32) bool { return v != v })) {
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

func TestAHeaderThatIsTakenCanBePassedOnInABundle(t *testing.T) {
	const width = 32
	most := (maxHeaderBytes - bundledBytes - fixedHeaderBytes) / sealBytes
	for _, seals := range []int{most, most + 1, math.MaxUint16} {
		sent := frameHeader{Frame: Frame{Run: Run{Tokens: 1}, Seals: make([]byte, seals*sealBytes)}, Format: rowsF32}
		header, err := decodeHeader(sent.appendTo(nil))
		if (err == nil) != (seals == most) {
			t.Errorf("%d seals gave %v", seals, err)
		} else if err == nil {
			if _, err := unpackBundle(packBundle([]bundled{{header: header, rows: 1}}, make([]float32, width), width), width); err != nil {
				t.Errorf("%d seals cannot be passed on: %v", seals, err)
			}
		}
	}
}
