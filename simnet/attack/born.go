package attack

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model/text"
	"github.com/gimbal/gimbal/internal/net/revisions"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/simnet/attack/attacker"
)

const historyFile folder.Name = "history.json"

// A History is how a model was trained from nothing. It lies in the folder that `simnet train --save` leaves.
type History struct {
	Tokens  int64   `json:"tokens"`
	Window  int     `json:"window"`
	Batch   int     `json:"batch"`
	HeldOut float64 `json:"held_out_loss"`
	// Curve has the held-out loss on the way.
	Curve []Sample `json:"curve"`
}

// A Sample is the held-out loss after so many tokens.
type Sample struct {
	Tokens int64   `json:"tokens"`
	Loss   float64 `json:"loss"`
}

// Save puts the history beside a publication's folders.
func (h History) Save(out string) error { return folder.Dir(out).Write(historyFile, h) }

// tokensToReach interpolates where the training first came down to a loss.
func (h History) tokensToReach(loss float64) float64 {
	for i, s := range h.Curve {
		switch {
		case s.Loss > loss:
		case i == 0:
			return float64(s.Tokens)
		default:
			before := h.Curve[i-1]
			return float64(before.Tokens) + (before.Loss-loss)/(before.Loss-s.Loss)*float64(s.Tokens-before.Tokens)
		}
	}
	return float64(h.Tokens)
}

// A Cost compares an attack with the training that it would save.
type Cost struct {
	// Share is the attacker's tokens over all of the training's.
	Share float64 `json:"share"`
	// Behind is how far the attacker's loss stays above the model's, in nats, and Equal how many tokens training took to come as close.
	Behind float64 `json:"behind"`
	Equal  int     `json:"equal_tokens"`
}

func (h History) addCost(r *Result) {
	c := &Cost{Share: float64(r.Tokens) / float64(h.Tokens), Behind: math.Log(r.AttackedPerplexity / r.IntactPerplexity)}
	c.Equal, r.Cost = int(h.tokensToReach(h.HeldOut+c.Behind)), c
	r.Finding += fmt.Sprintf(" Training the model took %s tokens. With %.1f%% as many, the attacker's loss is %.3f above the model's", attacker.Figure(int(h.Tokens)), 100*c.Share, c.Behind)
	if c.Equal == 0 {
		r.Finding += ", which is no better than an untrained model's."
		return
	}
	r.Finding += fmt.Sprintf(". Training came that close after %s tokens, so the attack costs %.0f%% of training to the same loss; the paper gives 60%%.",
		attacker.Figure(c.Equal), 100*float64(r.Tokens)/float64(c.Equal))
}

// A born model was trained in the ring, so it has no checkpoint to publish: each network is a copy of its peers' folders.
type born struct {
	History
	out      string
	manifest *manifest.Manifest
	codec    *text.Codec
}

// openBorn returns nil if the model is of another kind. It fits the options to the model.
func openBorn(o *scenarioOptions) (*born, error) {
	if !folder.Dir(o.Model).Has(historyFile) {
		return nil, nil
	}
	b, entry := &born{out: o.Model}, folder.Dir(publish.StageDir(o.Model, 0))
	founding, err := entry.Manifest()
	if err := errors.Join(err, folder.Dir(o.Model).Read(historyFile, &b.History)); err != nil {
		return nil, err
	}
	if o.TextFile == "" || o.Blind != "" {
		return nil, errors.New("an attack on a model that `simnet train` saved takes no --blind, and needs the file that it was trained on as its --text")
	}
	inForce := revisions.InForce(entry, founding)
	b.manifest = inForce.Manifest
	o.Layout.Stages, o.Layout.Quant = cmp.Or(o.Layout.Stages, len(b.manifest.Stages)), b.manifest.Quant
	o.Window = min(cmp.Or(o.Window, b.Window), b.Window)
	b.codec, err = entry.CodecOf(inForce)
	return b, err
}

// parent is where copies go, since their shards are links. For any other model it is empty.
func (b *born) parent() string {
	if b == nil {
		return ""
	}
	return filepath.Dir(filepath.Clean(b.out))
}

func (b *born) copyTo(out string, layout attacker.Layout) (*manifest.Manifest, error) {
	stages, depth := len(b.manifest.Stages), b.manifest.Stages[0].Layers.Len()
	if layout.Stages != stages || cmp.Or(layout.EntryLayers, depth) != depth || cmp.Or(layout.Quant, b.manifest.Quant) != b.manifest.Quant {
		return nil, fmt.Errorf("the attack asks for another layout, but this model was trained in %d stages of %s, with %d layers in the entry, and nobody can cut it again", stages, b.manifest.Quant, depth)
	}
	err := swarm.CopyFolder(b.out, out)
	// By the addresses that they remember, the peers would find those of another attack, which have the same keys.
	peers, _ := os.ReadDir(b.out) // The copy has reported any failure.
	for _, peer := range peers {
		if !peer.IsDir() {
			continue
		}
		dir := folder.Dir(filepath.Join(out, peer.Name()))
		err = errors.Join(err, os.RemoveAll(dir.Path(folder.Peers)), os.RemoveAll(dir.Path(folder.Status)))
	}
	return b.manifest, err
}

// splitAsTrained scores windows from all over the last tenth of the text, which training held out. The attacker gets the rest.
func (c *corpus) splitAsTrained(tokens []int32) error {
	first := len(tokens) - len(tokens)/10
	stride := (len(tokens) - first) / c.Windows
	if stride < c.window {
		return fmt.Errorf("the last tenth of %s has room for %d --windows", c.TextFile, (len(tokens)-first)/c.window)
	}
	for i := range c.Windows {
		c.scored = append(c.scored, tokens[first+i*stride:][:c.window]...)
	}
	c.train = tokens[:first]
	return nil
}
