package conformance

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/compute/llamacpp"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

// families has the tiny models that have more than full attention and a SwiGLU.
func families() []string { return append(testmodel.Mixtures(), testmodel.Variants()...) }

// inOneStage publishes a whole model as an entry.
func inOneStage(t *testing.T, name string, quant model.Quant) llamacpp.Shard {
	checkpoint, err := model.Open(testmodel.Dir(name))
	must(t, err)
	defer func() { must(t, checkpoint.Close()) }()
	return writeShard(t, checkpoint, model.Range{End: checkpoint.Config.Layers}, quant)
}

// Each family runs in f32 and in one other format, or with GIMBAL_TEST_REAL=1 in all. In those others, rounding can change
// a token's experts, so the median token is judged.
func TestEveryFamilysLogitsAreTransformers(t *testing.T) {
	for _, s := range subjects(t)[1:] {
		for i, name := range families() {
			reference, err := testmodel.LoadReference(name)
			must(t, err)
			for j, quant := range quants {
				if wanted := s.layers == 0 && j == 0 || s.layers > 0 && j == 1+i%3; !wanted && !thorough() || testing.Short() && !slices.Contains(onLavapipe, name) {
					continue
				}
				t.Run(s.name+"/"+name+"/"+string(quant), func(t *testing.T) {
					shard := inOneStage(t, name, quant)
					c, tokens := shard.Config, reference.IDs
					logitsOn := func(r engine.Runner) []float32 {
						logits := make([]float32, len(tokens)*c.Vocab)
						must(t, r.Logits(statesOf(t, tokens, len(tokens)-4, c.Width, r), logits))
						return logits
					}
					want := reference.Logits
					if quant == model.Q4_0 {
						want = logitsOn(goEngine.open(t, shard))
					}
					each := distances(logitsOn(s.open(t, shard)), want, c.Vocab)
					judged := each[len(each)/2]
					if quant == model.F32 && !s.onGPU() {
						judged = each[len(each)-1]
					}
					if t.Logf("median %.2g, worst %.2g", each[len(each)/2], each[len(each)-1]); judged > s.limit(quant) {
						t.Errorf("the limit is %g", s.limit(quant))
					}
				})
			}
		}
	}
}

var onLavapipe = []string{"gpt_oss", "qwen3_5_moe"}

// A session is a text, and what one pass of the Go engine makes of it.
type session struct {
	engine.Span
	input, want []float32
	furthest    int
}

// Sessions advance by random amounts in shared batches, half of them with an adapter. Between them come drafts that are rolled
// back, some of NaN, long rollbacks as the prefix cache makes, and caches that are freed and begin again.
func TestBatchingAndRollbackEqualOnePass(t *testing.T) {
	for _, name := range []string{"llama", "gpt_oss", "phi3", "qwen3_5"} {
		if testing.Short() && name != "llama" {
			continue
		}
		shard := inOneStage(t, name, model.F32)
		for _, s := range subjects(t) {
			s.room = 8 * shard.Config.Context
			t.Run(s.name+"/"+name, func(t *testing.T) { batchAndRollBack(t, s, shard) })
		}
	}
}

func newSessions(t *testing.T, r engine.Runner, shard llamacpp.Shard) (sessions []*session) {
	const rank = 2
	width, reference := shard.Config.Width, goEngine.open(t, shard)
	cacheMakers := func(r engine.Runner) []func() engine.Cache {
		adapted, err := r.Adapt(rank, randomAdapter(1, shard, rank))
		must(t, err)
		return []func() engine.Cache{r.NewCache, adapted}
	}
	own, references := cacheMakers(r), cacheMakers(reference)
	for i, length := range []int{430, 2*engine.PageTokens + 1, engine.PageTokens, 300, 3, 20} {
		s := &session{Span: engine.Span{Cache: own[i%2]()}, input: randomValues(uint64(i), min(length, shard.Config.Context-draftTokens)*width)}
		s.want = slices.Clone(s.input)
		must(t, reference.Forward([]engine.Span{{Cache: references[i%2](), Count: len(s.want) / width}}, s.want))
		s.Cache.Expect(len(s.want) / width)
		sessions = append(sessions, s)
	}
	return sessions
}

const draftTokens = 5

func batchAndRollBack(t *testing.T, s subject, shard llamacpp.Shard) {
	r, random, width, limit := s.open(t, shard), rand.New(rand.NewPCG(5, 6)), shard.Config.Width, 3*s.limit(shard.Quant)
	sessions, steps := newSessions(t, r, shard), 120
	if testing.Short() {
		steps = 20
	}
	for range steps {
		var batch []engine.Span
		var x, want []float32
		for _, i := range random.Perm(len(sessions))[random.IntN(len(sessions)):] {
			s := sessions[i]
			s.Count = min([]int{1, 1, 2, 3, 5, 70, 150}[random.IntN(7)], len(s.input)/width-s.Position)
			x = append(x, s.input[s.Position*width:][:s.Count*width]...)
			want = append(want, s.want[s.Position*width:][:s.Count*width]...)
			batch = append(batch, s.Span)
			s.Position += s.Count
			s.furthest = max(s.furthest, s.Position)
		}
		must(t, r.Forward(batch, x))
		wantClose(t, "a batch", x, want, width, limit)
		for _, span := range batch {
			if got := span.Cache.Len(); got != span.Position+span.Count {
				t.Fatalf("the cache holds %d tokens, want %d", got, span.Position+span.Count)
			}
		}
		switch s := sessions[random.IntN(len(sessions))]; random.IntN(8) {
		case 0:
			s.Cache.Free()
			s.Position, s.furthest = s.Cache.Len(), 0
		case 1:
			s.Position = engine.Resumable(random.IntN(s.Position+1), s.Cache.Gaps())
		case 2, 3, 4:
			s.Position = min(s.Position, max(s.furthest-random.IntN(engine.RollbackTokens+1), 0))
		default:
			draft := randomValues(random.Uint64(), draftTokens*width)
			draft[random.IntN(len(draft))] = []float32{0, float32(math.NaN())}[random.IntN(2)]
			must(t, r.Forward([]engine.Span{{Cache: s.Cache, Position: s.Position, Count: draftTokens}}, draft))
			s.furthest = max(s.furthest, s.Position+draftTokens)
		}
	}
}

// As many sessions as Charge admits go to the end of the context together, which they can only if their caches forget.
// Each then goes back to near its prompt's end, as the next turn of a chat does.
func TestCachesThatForgetFitTheirChargeAndKeepTheirMark(t *testing.T) {
	if testing.Short() {
		t.Skip("lavapipe would need a thousand passes")
	}
	for _, name := range []string{"gpt_oss", "mixtral", "qwen3_5"} {
		shard := inOneStage(t, name, model.F32)
		const prompt, mark = 100, 100 - engine.MarkTokens
		c := shard.Config
		input := randomValues(1, c.Context*c.Width)
		want := onePass(t, goEngine.open(t, shard), input, c.Width)
		for _, s := range subjects(t)[1:] {
			t.Run(s.name+"/"+name, func(t *testing.T) {
				s.room = 4 * c.Context
				r := s.open(t, shard)
				batch := make([]engine.Span, s.room/r.Charge(c.Context))
				for i := range batch {
					batch[i].Cache = r.NewCache()
					batch[i].Cache.Expect(prompt)
				}
				run := func(position, end int) {
					for i := range batch {
						batch[i].Position, batch[i].Count = position, end-position
					}
					x := slices.Repeat(input[position*c.Width:end*c.Width], len(batch))
					must(t, r.Forward(batch, x))
					wantClose(t, "a full room", x, slices.Repeat(want[position*c.Width:end*c.Width], len(batch)), c.Width, 3*s.limit(model.F32))
				}
				run(0, prompt)
				for position := prompt; position < c.Context; position += 100 {
					run(position, min(position+100, c.Context))
				}
				wantError(t, r.Forward([]engine.Span{{Cache: batch[0].Cache, Position: c.Context / 2, Count: 1}}, input[:c.Width]), "has let go")
				if run(mark, c.Context); len(batch) < 4 && s.layers == 0 {
					t.Errorf("only %d sessions fit", len(batch))
				}
			})
		}
	}
}

// A family trains on a device, or is refused by name.
func TestEveryFamilyTunesOrIsRefusedByName(t *testing.T) {
	for _, s := range subjects(t)[1:] {
		for _, name := range families() {
			if s.layers > 0 || testing.Short() {
				continue
			}
			t.Run(s.name+"/"+name, func(t *testing.T) {
				shard := inOneStage(t, name, model.F32)
				c := shard.Config
				if !c.IsMixture() && c.Recurrent == "" {
					reference, err := testmodel.LoadReference(name)
					must(t, err)
					ids := reference.IDs
					s.wantTheGoEnginesGradients(t, example{Tokens: ids[1:], Targets: ids[:len(ids)-1], Lengths: []int{5, len(ids) - 6}}, 3*s.limit(model.F32), shard)
					return
				}
				r, values := s.open(t, shard), randomAdapter(1, shard, 1)
				_, err := r.NewTuner(1, values, slices.Clone(values))
				if wantError(t, err, "ggml has no backward pass for"); !strings.Contains(err.Error(), c.Architecture) || r.CannotLearn() == nil {
					t.Errorf("got %v", err)
				}
			})
		}
	}
}
