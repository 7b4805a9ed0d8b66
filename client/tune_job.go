package client

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/ipfs/go-cid"

	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/corpus"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/train"
)

// The defaults of `peernode tune`.
const (
	DefaultRank = 8
	DefaultRate = 1e-3
)

const (
	// Without a number of steps, a job makes so many passes over its examples, in no fewer steps than minSteps.
	defaultPasses, minSteps = 3, 30
	heldOutTokens           = 4096
)

// A TuningJob is what to train. Load sets Data, Summary, Train and HeldOut, and every other field but From, Steps, Replace and Restart is required.
type TuningJob struct {
	// Name is the version's, and is clean.
	Name string
	train.Settings
	// From, if it is defined, is a version of the same rank whose adapters the run starts with.
	From cid.Cid `json:",omitzero"`
	// Data names the file that the examples come from. They can differ from day to day, since some templates print the date.
	Data           cid.Cid
	Train, HeldOut []corpus.Example `json:"-"`
	Summary        corpus.Summary   `json:"-"`
	Steps          int
	// Batch is the examples in a step, and Rate the highest learning rate.
	Batch int
	Rate  float64
	// CheckpointEvery is in steps. It and the fields below do not change the result.
	CheckpointEvery int `json:"-"`
	// Replace allows a name that is served. Restart forgets an unfinished run of the name.
	Replace, Restart bool `json:"-"`
}

// Check finds mistakes in all but the examples.
func (j *TuningJob) Check(c model.Config) error {
	if err := j.Validate(c); err != nil {
		return err
	}
	switch most := min(train.MaxExamples, train.MaxMinibatchTokens/j.Window); {
	case j.Batch < 1 || j.Batch > most:
		return fmt.Errorf("with a --window of %d tokens, --batch is from 1 to %d examples", j.Window, most)
	case j.Steps < 0:
		return errors.New("--steps must be at least 1")
	case !(j.Rate > 0 && j.Rate <= 1):
		return errors.New("--rate is above 0, and at most 1")
	case j.CheckpointEvery < 1:
		return errors.New("--checkpoint-every must be at least 1")
	}
	return nil
}

// Load takes the examples from a file. Its name is for errors, and can give its format.
func (j *TuningJob) Load(name string, data []byte, codec *text.Codec) error {
	examples, summary, err := corpus.Read(name, data, codec, j.Window)
	if err == nil {
		j.Data, j.Summary = manifest.DescribeBytes(data).CID, summary
		j.Train, j.HeldOut = corpus.Split(examples, j.Seed)
	}
	return err
}

// Price is about how many tokens the whole job is charged as.
func (j *TuningJob) Price() float64 {
	var tokens float64
	for _, example := range j.Train {
		tokens += float64(len(example.Tokens) - 1)
	}
	steps := float64(j.TotalSteps())
	passes, evaluations := steps*float64(min(j.Batch, len(j.Train)))/float64(len(j.Train)), 1+math.Ceil(steps/float64(j.CheckpointEvery))
	return 2*passes*tokens + evaluations*float64(j.heldOutBatch().Tokens())
}

// TotalSteps is Steps, or its default.
func (j *TuningJob) TotalSteps() int {
	if j.Steps > 0 {
		return j.Steps
	}
	return max((defaultPasses*len(j.Train)+j.Batch-1)/j.Batch, minSteps)
}

// Minibatch returns that of a step, counted from 0. Each pass over the examples is in an order that the seed fixes,
// so a run that goes back to a checkpoint repeats itself.
func (j *TuningJob) Minibatch(step int) train.Minibatch {
	minibatch, size := train.Minibatch{Rate: j.rate(step)}, min(j.Batch, len(j.Train))
	var order []int
	for i := step * size; i < (step+1)*size; i++ {
		pass, at := i/len(j.Train), i%len(j.Train)
		if order == nil || at == 0 {
			order = rand.New(rand.NewPCG(j.Seed, uint64(pass))).Perm(len(j.Train))
		}
		example := j.Train[order[at]]
		minibatch.Sequences = append(minibatch.Sequences, train.NewSequence(example.Tokens, example.Learn))
	}
	return minibatch
}

// rate rises over the first twentieth of the steps, and falls to a tenth along half a cosine.
func (j *TuningJob) rate(step int) float64 {
	steps := float64(j.TotalSteps())
	return j.Rate * min(float64(step+1)/math.Ceil(steps/20), 1) * (0.55 + 0.45*math.Cos(math.Pi*float64(step)/steps))
}

// heldOutBatch is the minibatch that measures the held-out loss. It is kept short, since it comes with every checkpoint.
func (j *TuningJob) heldOutBatch() (minibatch train.Minibatch) {
	for _, example := range j.HeldOut {
		if len(minibatch.Sequences) > 0 && minibatch.Tokens()+len(example.Tokens) > heldOutTokens {
			break
		}
		minibatch.Sequences = append(minibatch.Sequences, train.NewSequence(example.Tokens, example.Learn))
	}
	return minibatch
}
