package conformance

import (
	"bufio"
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

// room is enough for each test, and no multiple of the device's step.
const room = 17 * engine.PageTokens

// A subject is an engine, on a device.
type subject struct {
	name   string
	device *llamacpp.Device // nil for the Go engine
	layers int              // on the device; 0 is all
	room   int              // 0 is the usual
}

var goEngine = subject{name: "go"}

func (s subject) onGPU() bool { return s.device != nil && s.device.Kind != llamacpp.CPU }

// subjects fails if a device that was asked for is not there, so that no run passes on the wrong one.
func subjects(tb testing.TB) []subject {
	all, names := []subject{goEngine}, strings.Fields(os.Getenv("GIMBAL_TEST_DEVICES"))
	if len(names) == 0 {
		return all
	}
	library, err := llamacpp.Probe(tb.Context())
	must(tb, err)
	for _, name := range names {
		i := slices.IndexFunc(library.Devices, func(d llamacpp.Device) bool { return d.Name == name })
		if i < 0 {
			tb.Fatalf("there is no device %s among %v", name, library.Devices)
		}
		all = append(all, subject{name: name, device: &library.Devices[i]})
		if !testing.Short() {
			all = append(all, subject{name: name + "+go", device: &library.Devices[i], layers: 1})
		}
	}
	return all
}

func eachSubject(t *testing.T, test func(*testing.T, subject)) {
	for _, s := range subjects(t) {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func (s subject) options(tb testing.TB, of llamacpp.Shard) llamacpp.Options {
	o := llamacpp.Options{Layers: s.layers, Room: cmp.Or(s.room, room), Pool: engine.NewPool(1), Threads: 1, Tolerance: audit.ToleranceFor(of.Quant)}
	tb.Cleanup(o.Pool.Close)
	if s.device != nil {
		o.Device = *s.device
	}
	if testing.Short() && s.onGPU() {
		o.PassTokens = 2
	}
	return o
}

func (s subject) open(tb testing.TB, from llamacpp.Shard) engine.Runner {
	tb.Helper()
	o := s.options(tb, from)
	var runner engine.Runner
	var err error
	if s.device == nil {
		runner, err = engine.Open(from.Path, from.Config, from.Layers, from.Quant, o.Pool)
	} else {
		runner, err = llamacpp.Open(tb.Context(), from, o)
	}
	must(tb, err)
	tb.Cleanup(runner.Close)
	return runner
}

// publish cuts a model in two. Both shards have one basis, so that they need no ports.
func publish(tb testing.TB, dir string, quant model.Quant, entryLayers int) (entry, rest llamacpp.Shard) {
	checkpoint, err := model.Open(dir)
	must(tb, err)
	defer func() { must(tb, checkpoint.Close()) }()
	return writeShard(tb, checkpoint, model.Range{End: entryLayers}, quant), writeShard(tb, checkpoint, model.Range{First: entryLayers, End: checkpoint.Config.Layers}, quant)
}

func writeShard(tb testing.TB, from *model.Checkpoint, layers model.Range, quant model.Quant) llamacpp.Shard {
	file, err := os.Create(filepath.Join(tb.TempDir(), "shard.gguf"))
	must(tb, err)
	w := bufio.NewWriter(file)
	must(tb, shard.Write(tb.Context(), w, from, layers, haar.New([32]byte{1}, from.Config.Width), quant, nil))
	must(tb, w.Flush())
	must(tb, file.Close())
	return llamacpp.Shard{Path: file.Name(), Config: from.Config, Layers: layers, Quant: quant}
}

func tiny(tb testing.TB, name string, quant model.Quant) (entry, rest llamacpp.Shard) {
	return publish(tb, testmodel.Dir(name), quant, 2)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error with %q", err, words)
	}
}

func randomValues(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// distances has one for each row, in order of size.
func distances(got, want []float32, width int) (each []float64) {
	for at := 0; at < len(want); at += width {
		each = append(each, audit.Distance(got[at:][:width], want[at:][:width]))
	}
	slices.Sort(each)
	return each
}

func wantClose(t *testing.T, what string, got, want []float32, width int, limit float64) float64 {
	t.Helper()
	worst := slices.Max(append(distances(got, want, width), 0))
	if worst > limit {
		t.Fatalf("%s: a relative error of %.2g, and the limit is %.2g", what, worst, limit)
	}
	return worst
}

// onePass runs a session from its start to its end.
func onePass(tb testing.TB, r engine.Runner, input []float32, width int) []float32 {
	x, cache := slices.Clone(input), r.NewCache()
	defer cache.Free()
	must(tb, r.Forward([]engine.Span{{Cache: cache, Count: len(x) / width}}, x))
	return x
}

// statesOf sends tokens through an entry and the stages after it: the first prefill together, and the others one by one.
func statesOf(tb testing.TB, tokens []int32, prefill, width int, stages ...engine.Runner) []float32 {
	x := make([]float32, len(tokens)*width)
	must(tb, stages[0].Embed(tokens, x))
	for _, r := range stages {
		cache := r.NewCache()
		cache.Expect(len(tokens))
		for position, count := 0, prefill; position < len(tokens); position, count = position+count, 1 {
			must(tb, r.Forward([]engine.Span{{Cache: cache, Position: position, Count: count}}, x[position*width:][:count*width]))
		}
		cache.Free()
	}
	return x
}
