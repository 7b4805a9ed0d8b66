package attack

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/swarm"
	tuningdata "github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/train"
	"github.com/gimbal/gimbal/internal/train/protocol"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const (
	// Examples are all of one length, so that lengths do not tell them apart.
	exampleTokens = 64
	// Few examples make a step, so that the adapters move many times between one pass and the next.
	stepExamples = 2
	// probeRate leaves the adapters as they are. At 0 there would be no gradient.
	probeRate = 1e-20
)

func (n *network) ObserveTuning(ctx context.Context, tokens int, stages ...int) ([]attacker.Pass, error) {
	defer n.pauseClocks()()
	job, err := n.privateJob(ctx, tokens, len(stages))
	if err != nil {
		return nil, err
	}
	passSteps, passes := job.Steps/len(stages), make([]attacker.Pass, len(stages))
	recorder := &trainingRecorder{width: n.Lab.Config.Width}
	err = n.tune(ctx, recorder, stages, func(c *client.Client) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		// Events come between minibatches, so the attacker's stage never changes during one.
		_, err := c.Tune(ctx, job, func(e client.TuningEvent) {
			if e.Failure != nil {
				fail(fmt.Errorf("the tuner's run failed: %w", e.Failure))
			}
			pass := e.Step / passSteps
			if e.Result != nil && e.Step%passSteps == 0 {
				passes[pass-1].Examples = recorder.take()
			}
			if e.Step%passSteps == 0 && pass < len(stages) {
				recorder.watch(stages[pass])
			}
			n.options.Progress("watching a tuner's run", int64(e.Step), int64(job.Steps))
		})
		return errors.Join(context.Cause(ctx), err)
	})
	if err != nil {
		return nil, err
	}
	for pass := range passes {
		var trained []train.Sequence
		for step := range passSteps {
			trained = append(trained, job.Minibatch(pass*passSteps+step).Sequences...)
		}
		if seen := len(passes[pass].Examples); seen != len(trained) {
			return nil, fmt.Errorf("the holder of stage %d saw %d of a pass's %d examples", stages[pass], seen, len(trained))
		}
		passes[pass].Score = func(guesses []attacker.Transcript) attacker.Accuracy { return scoreTranscripts(trained, guesses) }
	}
	return passes, nil
}

// privateJob cuts text into examples, of which the first eighth to half is a question.
func (n *network) privateJob(ctx context.Context, tokens, passes int) (client.TuningJob, error) {
	length := min(exampleTokens, n.Lab.Window)
	passSteps := (tokens-1)/(length*stepExamples) + 1
	text, err := n.corpus.private(ctx, passSteps*stepExamples*length+1)
	if err != nil {
		return client.TuningJob{}, err
	}
	job := client.TuningJob{
		Name: "private", Replace: true, Settings: train.Settings{Rank: client.DefaultRank, Window: length + 1, Seed: n.options.Seed},
		Steps: passes * passSteps, Batch: stepExamples, Rate: client.DefaultRate, CheckpointEvery: passes * passSteps,
	}
	random := rand.New(rand.NewPCG(n.options.Seed, 4))
	for ; len(text) > length; text = text[length:] {
		learn := slices.Repeat([]bool{true}, length+1)
		clear(learn[:1+length/8+random.IntN(1+length*3/8)])
		job.Train = append(job.Train, tuningdata.Example{Tokens: text[:length+1], Learn: learn})
	}
	job.HeldOut = job.Train[:1] // A run needs one, and its loss is not used.
	return job, nil
}

func scoreTranscripts(trained []train.Sequence, guesses []attacker.Transcript) (m attacker.Accuracy) {
	var all, answers float64
	for i, s := range trained {
		for at, token := range append(slices.Clip(s.Tokens), s.Targets[len(s.Targets)-1]) {
			learnt, right := at > 0 && s.Targets[at-1] == token, count(guesses[i].Tokens[at] == token)
			all, answers = all+1, answers+count(learnt)
			m.Tokens, m.Answers, m.Turns = m.Tokens+right, m.Answers+right*count(learnt), m.Turns+count(guesses[i].Learnt[at] == learnt)
		}
	}
	return attacker.Accuracy{Tokens: m.Tokens / all, Answers: m.Answers / answers, Turns: m.Turns / all}
}

func count(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func (n *network) Probe(ctx context.Context, stage int, token int32, targets []int32) ([]attacker.Example, error) {
	if !n.options.Reach.Tuner {
		return nil, errors.New("a grant to tune is beyond this attack's Reach")
	}
	recorder := &trainingRecorder{width: n.Lab.Config.Width}
	recorder.watch(stage)
	err := n.tune(ctx, recorder, []int{stage}, func(c *client.Client) error {
		t, err := c.OpenTuning(ctx, protocol.Begin{Run: "probe", Settings: train.Settings{Rank: 1, Window: 2}})
		if err != nil {
			return err
		}
		defer t.Close()
		done := 0
		for some := range slices.Chunk(targets, train.MaxExamples/2) {
			minibatch := train.Minibatch{Rate: probeRate}
			for _, target := range some {
				minibatch.Sequences = append(minibatch.Sequences, train.Sequence{Tokens: []int32{token}, Targets: []int32{target}})
			}
			if _, err := t.Step(minibatch); err != nil {
				return err
			}
			done += len(some)
			n.options.Progress("probing the head", int64(done), int64(len(targets)))
		}
		return nil
	})
	seen := recorder.take()
	if err == nil && len(seen) != len(targets) {
		err = fmt.Errorf("the holder of stage %d saw %d of %d probes", stage, len(seen), len(targets))
	}
	return seen, err
}

// tune runs the swarm for a tuner. The stages are not noted as held, since the recorder watches one at a time and gets no port.
func (n *network) tune(ctx context.Context, recorder *trainingRecorder, stages []int, use func(*client.Client) error) error {
	hooks := map[int]node.Hooks{}
	for _, stage := range stages {
		if reach := n.options.Reach; !n.manifest.InRing(stage) || reach.AtOnce < 1 || stage == 0 && !reach.Entry {
			return fmt.Errorf("stage %d is beyond this attack's Reach", stage)
		}
		hooks[stage] = recorder.hooks(stage)
	}
	return n.run(ctx, 0, hooks, func(running *swarm.Swarm) error {
		c, err := running.Client(ctx, n.newClientName())
		if err != nil {
			return err
		}
		return errors.Join(use(c), c.Close())
	})
}
