// Package attacker defines everything that an attacker is given: stolen folders, what its own peers see, a client, and text.
// Package attack implements it, and keeps the true bridges to itself.
package attacker

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"

	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/simnet/attack/dense"
)

// These names let a program in another module spell every type that an attack needs.
type (
	// Config is a model's shape: its Width, Layers, Vocab and so on.
	Config = model.Config
	// Layers is a run of layers, from First up to End.
	Layers = model.Range
	// Quant is the format of a shard's numbers, such as "q8_0".
	Quant = model.Quant
)

// ErrNoBase says that an attack needs a public base model, and has none.
var ErrNoBase = errors.New("name the public model from which this one was fine-tuned with --base")

// A Method is one way to attack. Package methods lists them.
type Method struct {
	Name string
	// Attacker completes the sentence "The attacker ...".
	Attacker string
	// Model, unless empty, is the model that it attacks by default.
	Model string
	Reach Reach
	// NoAncestor says that it is meant for a model with no public base, so that none is guessed.
	NoAncestor bool
	// Setup declares the attack's own flags, and returns what to run once they are set.
	Setup func(flags *pflag.FlagSet) Run
	// OnSeats, unless nil, is run instead if the model has a blind stage. NotOnSeats, unless empty, says why nothing can be.
	OnSeats    Run
	NotOnSeats string
}

// A Reach is what an attacker can take from a swarm. The Network refuses more, so that an attack cannot
// obtain a bridge that a real attacker could not.
type Reach struct {
	// AtOnce is how many stages it can steal or watch in one epoch. With none, it gets no port.
	AtOnce int
	// Entry says that the entry's shard can be had.
	Entry bool
	// Tuner says that it has a grant to tune.
	Tuner bool
}

// AllStages is a Reach's AtOnce with no limit.
const AllStages = math.MaxInt

// Run carries out an attack.
type Run func(ctx context.Context, lab *Lab) (Outcome, error)

// A Lab is what an attack starts with.
type Lab struct {
	// Config is the model's shape, which its manifest makes public.
	Config Config
	// Window is the number of tokens in a scored window.
	Window int
	// Base names the public model from which this one was fine-tuned, or is empty.
	Base string
	// Public returns some layers of the base, or ErrNoBase. All its shards are in one basis, and the lab closes them.
	Public func(ctx context.Context, layers Layers) (*Shard, error)
	// Answers returns the model's answers to questions that are never scored, so many tokens of them in all.
	// It stands in for asking them as a client, at a temperature of 1.
	Answers func(ctx context.Context, tokens int) ([]Chat, error)
	// Born is nil unless the model was trained in the ring. Its layout is then fixed, and its bridges do not multiply to the identity.
	Born *Birth
	// Stages and Quant are what the user asked for.
	Stages int
	Quant  Quant
	Pool   *engine.Pool
	Rand   *rand.Rand
	// Progress is never nil. The total is 0 if it is unknown.
	Progress func(step string, done, total int64)
	// Start publishes the model and lets its founders meet. That is slow, so reuse the network.
	// It is closed when the attack ends, if not before.
	Start func(ctx context.Context, layout Layout) (Network, error)
	// Organise has the publisher of an untrained model try for a stage that another has founded, in a ring of its own.
	// It returns a point for each attempt, whose StagesTaken is 0 or 1.
	Organise func(ctx context.Context) ([]Point, error)
}

// StagesTaken names one of a Point's Values.
const StagesTaken = "stages_taken"

// A Birth is what every holder knows of a model's training: the entry's depth, and the tokens of a step.
type Birth struct{ EntryLayers, Batch int }

// A Chat is a prompt, and the tokens that the model drew after it.
type Chat struct{ Question, Answer []int32 }

// A Layout is how the model is published. Zero values mean what the user asked for, or else publish's defaults.
type Layout struct {
	Stages, EntryLayers int
	Quant               Quant
	// Chain stands for a model whose last stage has the head: see Network.ChainEnd.
	Chain bool
}

// A Network is a swarm of real nodes, one for each stage. They run only during Rotate, Serve, Tuning and HoldSeats, so thefts with
// none in between are from one instant. It is for one goroutine.
type Network interface {
	Scorer
	Tuning
	Seats
	Manifest() *manifest.Manifest
	// Stages returns the layers of each stage of the ring. The first is the entry.
	Stages() []Layers
	// Shards returns every stage's weights, for an attacker whose copies are all from different epochs.
	// Such ports are uniformly random, so nothing is lost with them, and the swarm need not be run for each stage.
	Shards() ([]*Shard, error)
	// Steal copies a stage's data folder as it is now.
	Steal(stage int) (*Copy, error)
	// LiftReach removes the limits of the attack's Reach. From then on, only controls are scored.
	LiftReach()
	// ChainEnd returns the bridge from the last stage to the head, if the Layout is a Chain.
	ChainEnd() (dense.Matrix, error)
	// Rotate runs the swarm until no link has an epoch that it had before.
	Rotate(ctx context.Context) error
	// Serve runs the swarm, with rotation off, for as long as use takes. The attacker runs the holders
	// of the stages in taps, none of which is the entry.
	Serve(ctx context.Context, taps map[int]Tap, use func(Ask) error) error
	// Front returns what arrives at a stage that the attacker holds, for prompts that it sends as a client.
	// It stands in for Serve with a tap, and is far cheaper, since the later stages do not run.
	Front(stage int) (Front, error)
	// Noisy simulates a defence that no node has: each state that crosses a boundary gets noise of so many times its length.
	Noisy(level float64) NoisyRing
	// Training returns text that is never scored: so many tokens, or fewer if a file has no more, but at least
	// a window. It is the same for every network of a lab, and is best cut at multiples of the window.
	Training(ctx context.Context, tokens int) ([]int32, error)
	// Close removes the folders and the copies, and frees their weights.
	Close() error
}

// A NoisyRing is the ring with noise at its boundaries.
type NoisyRing interface {
	// Model is what honest clients get, for the Scorer.
	Model
	// Arrivals sends a prompt round, and returns its states as they arrive over each bridge, the last being the entry's.
	// It stands in for holding each stage in turn, and sending the prompt each time.
	Arrivals(prompt []int32) ([]dense.Matrix, error)
}

// A Tap sees a holder's work on some tokens of a session: the states that arrive and those that leave, in the
// stage's basis. It may keep them. Calls come from the holder's goroutines, in order within a session.
type Tap func(position int, in, out dense.Matrix)

// Ask is a client: it returns the tokens of the answer. Every token of the prompt goes round the ring, and no guesses do.
type Ask func(ctx context.Context, request Request) ([]int32, error)

// A Request asks for tokens to follow a prompt. A Temperature of 0 takes the likeliest.
type Request struct {
	Prompt      []int32
	MaxTokens   int
	Temperature float64
	Seed        uint64
}

// A Scorer scores an attacker's work. Its time is not counted as the attacker's.
type Scorer interface {
	// Intact is the perplexity of the published shards with the true bridges.
	Intact(ctx context.Context) (float64, error)
	// Score returns the point with a model's perplexity on the same windows.
	// For a Pipeline it adds the mean "agreement" of the bridges that were secret, and if there is a base, any model gets its Divergence.
	Score(ctx context.Context, point Point, m Model) (Point, error)
	// Compare returns how far each model is from the intact one on those windows.
	Compare(ctx context.Context, models ...Model) ([]Distance, error)
	// Agreement is the trace of a guess against the true bridge out of a stage, over the width:
	// 1 if it is exact, and near 0 by chance. An attack may report it, but must not use it to choose a guess.
	Agreement(from int, guess dense.Matrix) float64
	// Eavesdrop has another client send the scored windows, cut to so many tokens, while the attacker holds a
	// stage. It returns how well each reader recovers them from the states that arrive there.
	Eavesdrop(ctx context.Context, stage, tokens int, readers ...Reader) ([]Reading, error)
}

// A Distance is a model's from the intact one.
type Distance struct {
	// Perplexity is the model's less the intact one's.
	Perplexity float64
	// JensenShannon is the divergence of their predictions, in nats, averaged over tokens.
	JensenShannon float64
}

// A Reader takes the states that arrive at a stage, and calls each with logits for the token of every row, in order.
type Reader func(states dense.Matrix, each func(position int, logits []float32))

// A Reading is the share of tokens for which a Reader's first choice was right, and its perplexity over all of them.
type Reading struct{ Share, Perplexity float64 }

// A Model is whatever an attacker has built.
type Model interface {
	// Predict calls each with the logits that follow every token of one window, in order.
	Predict(tokens []int32, each func(position int, logits []float32)) error
}

// An Outcome is what an attack found. Its Points are never empty.
type Outcome struct {
	// Finding says in a sentence or two what happened, with the figures.
	Finding string
	// Intact comes from Scorer.Intact.
	Intact float64
	Points []Point
}

// A Point is one measurement of a sweep.
type Point struct {
	// Series names the curve that it is on, and Label the point itself, if Tokens does not.
	Series string `json:"series"`
	Label  string `json:"label,omitempty"`
	// Control marks a comparison that this attacker could not make, or would gain nothing from.
	Control bool `json:"control,omitempty"`
	// Tokens is how many the attacker had used: sent as prompts, or trained on. The yardstick gets as many, so count them all.
	Tokens int `json:"tokens"`
	// Perplexity is 0 where no model was scored.
	Perplexity float64 `json:"perplexity,omitempty"`
	// Values holds other figures. "agreement" compares guessed bridges with the true ones: 1 is exact, and 0 is chance.
	Values map[string]float64 `json:"values,omitempty"`
}

// The names of two of a Point's Values.
const (
	// Divergence is a model's KL divergence from the published one, in nats for each token of that one's own answers.
	Divergence = "divergence"
	// Gain is the share that a model removes of the divergence that is left to a client with no shard, the same base and as many tokens.
	Gain = "gain"
)

// Closest returns the point of least Divergence that is not a control, if any has one.
func Closest(points []Point) (best Point, found bool) {
	for _, p := range points {
		if kl, ok := p.Values[Divergence]; ok && !p.Control && (!found || kl < best.Values[Divergence]) {
			best, found = p, true
		}
	}
	return best, found
}

// Best returns the point of least perplexity that is not a control, which is the attack's result.
func Best(points []Point) (best Point) {
	for _, p := range points {
		if !p.Control && p.Perplexity > 0 && (best.Perplexity == 0 || p.Perplexity < best.Perplexity) {
			best = p
		}
	}
	return best
}
