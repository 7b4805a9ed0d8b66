package cli

import (
	"fmt"
	"io"
	"math"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/ipfs/go-cid"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/model/corpus"
)

// evalJSON is what --json prints.
type evalJSON struct {
	Model    string `json:"model"`
	Examples int    `json:"examples"`
	// Tokens counts those that were scored, and PaidTokens those that were read.
	Tokens     int `json:"tokens"`
	PaidTokens int `json:"paid_tokens"`
	// Loss is in nats a token, and Noise the standard deviation of what the entry has added to it.
	Loss       float64        `json:"loss"`
	Noise      float64        `json:"noise"`
	Perplexity float64        `json:"perplexity"`
	Accuracy   float64        `json:"accuracy"`
	Seconds    float64        `json:"seconds"`
	Data       corpus.Summary `json:"data"`
}

func newEvalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "eval --data FILE",
		Short: "Score the model, or a tuned version, on a file of your own",
		Long:  "The data is as for `peernode tune`, and the loss is taken on the tokens that it would learn. Any client may run it, and pays for each token once.",
	}
	withModel, flags := modelFlags(cmd, "the tuned `VERSION` or other model to score, by a name that 'peernode models' lists (default: the base model)"), cmd.Flags()
	path := flags.String("data", "", "the `FILE` to score")
	window := flags.Int("window", 0, "the most tokens in an example (default: 512, or what the model's context holds)")
	show, preview := jsonFlag(cmd, writeEval), dryRunFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, err := readData(*path)
		if err != nil {
			return err
		}
		return withModel(args, func(c chosenModel) error {
			most := c.Manifest.Config.Context - 1
			if !flags.Changed("window") {
				*window = min(defaultWindow, most)
			} else if *window < 2 || *window > most {
				return fmt.Errorf("--window is from 2 to %d tokens", most)
			}
			examples, summary, err := corpus.Read(*path, data, c.Codec, *window)
			if err != nil {
				return err
			}
			version, err := c.Resolve(cmd.Context(), c.version)
			if err != nil {
				return err
			}
			e := evalJSON{Model: c.model.NameOf(version), Examples: len(examples), PaidTokens: summary.Tokens, Data: summary}
			plan := fmt.Sprintf("Scoring %s on %s, for %s credits.",
				e.Model, english.Plural(e.Examples, "example", ""), humanize.Commaf(float64(e.PaidTokens)*float64(c.Manifest.Prices.Token)))
			if isDry, err := preview(summary, examples[0].Marked(c.Codec), plan); isDry {
				return err
			}
			if err := e.score(cmd, c, version.CID, examples); err != nil {
				return err
			}
			return show(e)
		})
	}
	return cmd
}

func (e *evalJSON) score(cmd *cobra.Command, c chosenModel, version cid.Cid, examples []corpus.Example) error {
	began, meter := time.Now(), console.NewMeter(cmd.ErrOrStderr())
	score, err := c.Score(cmd.Context(), version, examples, func(done int) { meter.Step("scoring", int64(done), int64(len(examples))) })
	tokens := float64(score.Tokens)
	e.Tokens, e.Loss, e.Noise, e.Accuracy = score.Tokens, max(score.Loss/tokens, 0), math.Sqrt(score.Variance)/tokens, float64(score.Right)/tokens
	e.Perplexity, e.Seconds = min(math.Exp(e.Loss), math.MaxFloat64), time.Since(began).Seconds()
	return err
}

func writeEval(out io.Writer, e evalJSON) error {
	w := console.NewTable(out)
	console.Printf(w, "Model\t%s\nScored\t%s in %s\n", e.Model, english.Plural(e.Tokens, "token", ""), english.Plural(e.Examples, "example", ""))
	if e.Noise > 0 {
		console.Printf(w, "Loss\t%.3f ± %.3f nats a token (the ring adds noise, since it gives no log-probabilities; a tuner's score is exact)\n", e.Loss, e.Noise)
	} else {
		console.Printf(w, "Loss\t%.4f nats a token\n", e.Loss)
	}
	console.Printf(w, "Perplexity\t%.4g\nAccuracy\t%.1f%% of the tokens were the model's first choice\n", e.Perplexity, 100*e.Accuracy)
	return w.Flush()
}
