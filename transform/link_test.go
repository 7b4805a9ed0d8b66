package transform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/build"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/mat"

	"github.com/gimbal/gimbal/internal/base/haar"
)

func source(seed byte) *rand.ChaCha8 { return rand.NewChaCha8([32]byte{seed}) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func saveNothing(End) error { return nil }

func newEnds(width int) (out, in End) {
	out, in, err := NewLink(Secret{7}, width, 0, 1, source(1))
	if err != nil {
		panic(err)
	}
	return out, in
}

func newPair(width int) (out, in *Link) {
	a, b := newEnds(width)
	return Resume(a, source(2), saveNothing), Resume(b, source(3), saveNothing)
}

func copyEnd(e End) End {
	copyEpoch := func(e Epoch) *Epoch {
		if e.Port != nil {
			e.Port = e.Port.clone()
		}
		return &e
	}
	e.Current = *copyEpoch(e.Current)
	if e.Next != nil {
		e.Next = copyEpoch(*e.Next)
	}
	return e
}

// exchange delivers a message and each reply in turn, doing any work, and returns the last verdict.
func exchange(from, to *Link, m Message, tamper func(*Message)) (verdict Verdict) {
	for next := &m; next != nil; from, to = to, from {
		if tamper != nil {
			tamper(next)
		}
		result := must(to.Receive(*next))
		verdict, next = result.Verdict, result.Reply
		if w := to.Work(); w != nil {
			w.Run()
			if reply := must(to.Finish(w)).Reply; reply != nil {
				next = reply
			}
		}
	}
	return verdict
}

func rotate(out, in *Link) { exchange(out, in, must(out.Start()), nil) }

func dense(p *Port) *mat.Dense {
	wide := make([]float64, len(p.Matrix()))
	for i, v := range p.Matrix() {
		wide[i] = float64(v)
	}
	return mat.NewDense(p.width, p.width, wide)
}

// bridgeError returns how far, relative to a vector's length, two ports are from the bridge between
// the bases of stages 0 and 1. The reference is multiplied out by gonum.
func bridgeError(out, in *Port) float64 {
	var bases [2]*mat.Dense
	for stage := range bases {
		bases[stage] = mat.NewDense(out.width, out.width, nil)
		for i := range out.width {
			bases[stage].Set(i, i, 1)
		}
		haar.New(haar.Derive([32]byte{7}, "basis", stage), out.width).MulRight(bases[stage].RawMatrix().Data)
	}
	var want, got mat.Dense
	want.Mul(bases[0].T(), bases[1])
	got.Mul(dense(out), dense(in))
	got.Sub(&got, &want)
	return mat.Norm(&got, 2) / math.Sqrt(float64(out.width))
}

func TestRotationKeepsTheBridgeAndErasesTheOldPorts(t *testing.T) {
	for _, width := range []int{2, 7, 64} {
		out, in := newPair(width)
		if e := bridgeError(out.end.Current.Port, in.end.Current.Port); e > 1e-6 {
			t.Errorf("width %d: the founding ports miss the bridge by %g", width, e)
		}
		old := []*Port{out.end.Current.Port, in.end.Current.Port}
		stolen := copyEnd(out.End())
		rotate(out, in)

		if out.end.Rotations != 1 || in.end.Rotations != 1 || in.end.Next != nil || out.end.Current.ID != in.end.Current.ID {
			t.Fatalf("width %d: the ends are %+v and %+v", width, out.End(), in.End())
		}
		if out.end.Current.ID == stolen.Current.ID || out.end.Current.Key == stolen.Current.Key {
			t.Error("the epoch kept its ID or its key")
		}
		if e := bridgeError(out.end.Current.Port, in.end.Current.Port); e > 1e-6 {
			t.Errorf("width %d: the rotated ports miss the bridge by %g", width, e)
		}
		if e := bridgeError(stolen.Current.Port, in.end.Current.Port); e < 1 && width > 2 {
			t.Errorf("width %d: ports of different epochs come within %g of the bridge", width, e)
		}
		for _, port := range old {
			if slices.ContainsFunc(port.Matrix(), func(v float32) bool { return v != 0 }) {
				t.Error("an old port was not erased")
			}
		}
	}
}

func TestTimesMatchesGonum(t *testing.T) {
	for width := 2; width < 12; width++ {
		out, in := newEnds(width)
		var product mat.Dense
		product.Mul(dense(out.Current.Port), dense(in.Current.Port))
		got := times(out.Current.Port.Matrix()[:width], in.Current.Port.Matrix())
		if !mat.EqualApprox(mat.NewVecDense(width, got), product.RowView(0), 1e-14) {
			t.Errorf("width %d: got %v, want %v", width, got, product.RawRowView(0))
		}
	}
}

func TestAWrongTransformIsDeclined(t *testing.T) {
	out, in := newPair(8)
	verdict := exchange(out, in, must(out.Start()), func(m *Message) {
		if m.Kind == Accept {
			in.attempt.next.Port = between(Secret{1}, Secret{2}, 8)
		}
	})
	if verdict != Declined || out.end.Rotations != 0 || in.end.Next != nil || out.Rotating() || in.Rotating() {
		t.Fatalf("verdict %v, ends %+v and %+v", verdict, out.End(), in.End())
	}
	if rotate(out, in); in.end.Rotations != 1 {
		t.Error("the link did not rotate afterwards")
	}
}

func TestAHostileNeighbourCannotPassTheCheckWithJunk(t *testing.T) {
	fill := func(v float64) []byte { return appendFloats(nil, slices.Repeat([]float64{v}, 16)) }
	for name, vectors := range map[string][]byte{
		"short": {1}, "zeros": fill(0), "NaN": fill(math.NaN()), "infinite": fill(math.Inf(1)), "huge": fill(3e38),
	} {
		out, in := newPair(8)
		verdict := exchange(out, in, must(out.Start()), func(m *Message) {
			if m.Kind == Check {
				m.Vectors = vectors
				*m = *out.sign(*m)
			}
		})
		if verdict != Declined || in.end.Next != nil {
			t.Errorf("%s vectors: verdict %v", name, verdict)
		}
	}
}

func TestBadKeysAreDeclined(t *testing.T) {
	for _, key := range [][]byte{nil, {1}, make([]byte, 32)} {
		out, in := newPair(4)
		if r := must(in.Receive(*out.sign(Message{Kind: Offer, Key: key}))); r.Verdict != Declined || in.Rotating() {
			t.Errorf("an Offer with key %x: %+v", key, r)
		}
		offer := must(out.Start())
		if r := must(out.Receive(*in.sign(Message{Kind: Accept, Key: key, Offered: offer.Key}))); r.Verdict != Declined || out.Rotating() {
			t.Errorf("an Accept with key %x: %+v", key, r)
		}
	}
}

func TestCopiesAreToldApart(t *testing.T) {
	out, in := newPair(4)
	oldOut, oldIn := Resume(copyEnd(out.End()), source(4), saveNothing), Resume(copyEnd(in.End()), source(5), saveNothing)
	twinOut, twinIn := newPair(4)
	twinOut.rand = source(6)
	rotate(out, in)
	rotate(twinOut, twinIn)
	erased := Resume(copyEnd(in.End()), nil, saveNothing)
	erased.Erase()

	for name, c := range map[string]struct {
		asker, other *Link
		want         Verdict
	}{
		"the real downstream end":           {out, in, Proven},
		"the real upstream end":             {in, out, Proven},
		"an old downstream end":             {out, oldIn, Behind},
		"an old upstream end":               {in, oldOut, Behind},
		"asked by an old end":               {oldOut, in, Ahead},
		"another history":                   {out, twinIn, Diverged},
		"an erased end":                     {out, erased, Gone},
		"the newest copy, by an erased end": {erased, out, Proven},
		"an old copy, by an erased end":     {erased, oldOut, Behind},
		"its own answer, echoed":            {out, out, Diverged},
	} {
		if got := exchange(c.asker, c.other, c.asker.Ask(), nil); got != c.want {
			t.Errorf("%s: verdict %v, want %v", name, got, c.want)
		}
	}

	// Epoch IDs are public, so knowing the current one must not be enough.
	oldOut.end.Current.ID, oldOut.end.Rotations = out.end.Current.ID, 1
	if got := exchange(oldOut, in, must(oldOut.Start()), nil); got != Unproven || in.Rotating() {
		t.Errorf("an Offer without the epoch key: verdict %v", got)
	}
}

func TestAForkSharesOnlyTheBridge(t *testing.T) {
	out, in := newPair(16)
	epoch := out.end.Current.ID
	forkOut, forkIn := must(out.Fork(LinkID{9}, epoch)), must(in.Fork(LinkID{9}, epoch))
	rotate(forkOut, forkIn)
	if e := bridgeError(forkOut.end.Current.Port, forkIn.end.Current.Port); e > 1e-6 {
		t.Errorf("the fork misses the bridge by %g", e)
	}
	if e := bridgeError(out.end.Current.Port, in.end.Current.Port); e > 1e-6 {
		t.Errorf("the parent misses the bridge by %g", e)
	}
	if e := bridgeError(forkOut.end.Current.Port, in.end.Current.Port); e < 1 {
		t.Errorf("the fork's port and the parent's come within %g of the bridge", e)
	}
	if _, err := out.Fork(LinkID{10}, EpochID{1}); err == nil {
		t.Error("an unknown epoch was forked")
	}
}

func TestWorkForAnAbandonedRotationIsDropped(t *testing.T) {
	out, in := newPair(4)
	must(out.Receive(*must(in.Receive(must(out.Start()))).Reply))
	w := out.Work()
	must(out.Start())
	w.Run()
	port := w.port
	if r := must(out.Finish(w)); r.Reply != nil || slices.Max(port.Matrix()) != 0 {
		t.Errorf("stale work gave %+v", r)
	}
}

func TestSecretsAreRedacted(t *testing.T) {
	out, in := newPair(2)
	out.end.Current.Key, in.end.Current.Key = Secret(bytes.Repeat([]byte{213}, 32)), Secret(bytes.Repeat([]byte{213}, 32))
	out.end.Current.Port.Matrix()[0] = 0.8125
	must(out.Receive(*must(in.Receive(must(out.Start()))).Reply))
	var text bytes.Buffer
	for _, v := range []any{out, *out, out.End(), out.end.Current.Port, *out.end.Current.Port, out.end.Current.Key, out.Work()} {
		fmt.Fprintf(&text, "%v %+v %#v %s %x %d\n", v, v, v, v, v, v)
		slog.New(slog.NewJSONHandler(&text, nil)).Info("", "v", v)
		slog.New(slog.NewTextHandler(&text, nil)).Info("", "v", v)
	}
	for _, leak := range []string{"213 213", "213,213", "d5d5", "0xd5, 0xd5", "1dXV", "0.8125"} {
		if strings.Contains(text.String(), leak) {
			t.Errorf("%q appears in:\n%s", leak, &text)
		}
	}
}

func TestImportsNoIO(t *testing.T) {
	const own = "github.com/gimbal/gimbal/"
	allowed := []string{"bytes", "errors", "fmt", "io", "math", "math/bits", "math/rand/v2", "slices", "unsafe", "golang.org/x/sys/cpu"}
	for dirs := []string{"transform"}; len(dirs) > 0; dirs = dirs[1:] {
		for _, path := range must(build.ImportDir("../"+dirs[0], 0)).Imports {
			pure := strings.HasPrefix(path, "encoding/") || strings.HasPrefix(path, "crypto/") && path != "crypto/rand" && path != "crypto/tls"
			if dir, ok := strings.CutPrefix(path, own); ok {
				dirs = append(dirs, dir)
			} else if !pure && !slices.Contains(allowed, path) {
				t.Errorf("%s imports %s: the protocol must be free of networks, disks, clocks and hidden randomness", dirs[0], path)
			}
		}
	}
}

// Rounding errors are independent, so they should add up as the square root of the rotations.
func TestDriftGrowsAsASquareRoot(t *testing.T) {
	const rotations = 1000
	out, in := newPair(16)
	for range rotations {
		rotate(out, in)
	}
	if e := bridgeError(out.end.Current.Port, in.end.Current.Port); in.end.Rotations != rotations || e > 5e-8*math.Sqrt(rotations) {
		t.Errorf("drift %g after %d rotations", e, in.end.Rotations)
	}
}

// BenchmarkRotation times both ends of a rotation, and reports the drift after all of them.
func BenchmarkRotation(b *testing.B) {
	for _, width := range []int{16, 64, 576, 960} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			out, in := newPair(width)
			for b.Loop() {
				rotate(out, in)
			}
			b.ReportMetric(1e6*bridgeError(out.end.Current.Port, in.end.Current.Port), "drift-ppm")
		})
	}
}

func FuzzParsePort(f *testing.F) {
	out, _ := newEnds(2)
	f.Add(2, must(out.Current.Port.AppendBinary(nil)))
	f.Add(2, appendFloats(nil, []float64{math.NaN(), 0, 0, 1}))
	f.Add(-1, []byte{0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, width int, data []byte) {
		port, err := ParsePort(width, data)
		if err != nil {
			return
		}
		if !bytes.Equal(must(port.AppendBinary(nil)), data) || !(math.Abs(float64(slices.Max(port.Matrix()))) < 1.1) {
			t.Errorf("accepted %v", port.Matrix())
		}
	})
}

// FuzzReceive signs each message, as a hostile neighbour could.
func FuzzReceive(f *testing.F) {
	out, in := newPair(2)
	exchange(out, in, must(out.Start()), func(m *Message) { f.Add(must(json.Marshal(m)), m.Vectors) })
	f.Fuzz(func(t *testing.T, head, vectors []byte) {
		m := Message{Vectors: vectors}
		if json.Unmarshal(head, &m) != nil {
			return
		}
		out, in := newPair(2)
		must(out.Receive(*must(in.Receive(must(out.Start()))).Reply))
		exchange(out, in, *out.sign(m), nil)
		exchange(in, out, *in.sign(m), nil)
		if rotate(out, in); bridgeError(out.end.Current.Port, in.end.Current.Port) > 1e-6 {
			t.Error("one message broke the link")
		}
	})
}

// Offers that travel on two connections can arrive in the wrong order.
func TestACheckForADisplacedAttemptIsDeclinedAtOnce(t *testing.T) {
	out, in := newPair(4)
	first, second := must(out.Start()), must(out.Start())
	accept := must(in.Receive(second)).Reply
	must(in.Receive(first))
	if verdict := exchange(in, out, *accept, nil); verdict != Declined || out.Rotating() {
		t.Fatalf("got verdict %v, still rotating: %v", verdict, out.Rotating())
	}
	exchange(out, in, must(out.Start()), nil)
	if out.end.Rotations != 1 || in.end.Current.ID != out.end.Current.ID {
		t.Error("the next attempt did not rotate the link")
	}
}
