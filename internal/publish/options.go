package publish

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/gimbal/gimbal/internal/base/atomicfile"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/net/p2p"
	"github.com/gimbal/gimbal/transform/mesh"
)

// Defaults for the zero values in Options.
const (
	DefaultModel      = "HuggingFaceTB/SmolLM2-135M-Instruct"
	DefaultStages     = 3
	DefaultLease      = time.Hour
	DefaultLinkExpiry = mesh.DefaultLinkExpiry
)

// Progress hears how far a step has come. The total is 0 if it is unknown.
type Progress func(step string, done, total int64)

func (p Progress) report(step string, done, total int64) {
	if p != nil {
		p(step, done, total)
	}
}

// Options describes a publication. Model and Out are required.
type Options struct {
	Model, Out string
	// Untrained takes only the model's config and tokenizer, and writes no founding folder but the entry's.
	Untrained bool
	// Stages counts the ring's, with the entry. By default there are DefaultStages, or as many as the blind layers leave room for.
	Stages int
	// Memory, in bytes, has one size for every holder, and the stages are then as many as it takes, or one for each stage.
	Memory []int64
	// Layers, if it is given, counts each stage's.
	Layers []int
	// Blind is BlindAll, BlindNone, a number of layers after the entry's own, or a range such as "2-9". Empty is none.
	Blind string
	// BlindStages cuts the blind layers evenly, by default into one.
	BlindStages int
	Quant       model.Quant // q8_0 by default
	// Calibration is a text file on which to calibrate q4_0, in place of the built-in text.
	Calibration string
	// EntryLayers is the entry's depth. At 0 it has an even share of the work, or no layer of its own if any is blind.
	EntryLayers int
	// Peers are the founding entry's addresses.
	Peers []string
	// Operators names who will run the founding folders: those after the entry and then the seats, or all. Without it they are the publisher's own.
	Operators []string
	// Open lists the stages that anyone may hold.
	Open []int
	// Attested lists the stages that go only into confidential VMs, and Policy is the file that says which.
	Attested []int
	Policy   string
	// Unshielded lets the publisher invite other operators to hold the entry.
	Unshielded bool
	// AllowLogprobs lets clients read log-probabilities.
	AllowLogprobs bool
	// Recovery is where to save the seed of the bases. Without it the seed is forgotten.
	Recovery string
	// Bases, unless nil, gives that seed in place of the system's randomness, for a test that needs known shards.
	Bases             io.Reader
	Lease, LinkExpiry time.Duration
	// Prices default to 1 for each layer, and for a token as much as its holders earn.
	Prices   *manifest.Prices
	Chain    *manifest.Chain
	Progress Progress
	// Warn, if set, hears what the publisher should know before the long work starts.
	Warn func(string)
}

var errPriceTooHigh = fmt.Errorf("--token-price and --layer-price must each be at most %d", uint64(manifest.MaxPrice))

func (o Options) check() error {
	if o.Lease < manifest.MinLease || o.LinkExpiry < manifest.MinLease {
		return fmt.Errorf("--lease and --link-expiry must each be at least %s", manifest.MinLease)
	}
	if o.Prices != nil && max(o.Prices.Token, o.Prices.LayerToken) > manifest.MaxPrice {
		return errPriceTooHigh
	}
	return cmp.Or(o.checkBlind(), o.checkCut(), o.checkUntrained(), mustBeNew([]string{Dir(o.Out)}, "--out"), checkEntryAddrs(o.Peers))
}

// checkFits finds the faults that depend on how the model is cut.
func (o Options) checkFits(d manifest.Description) error {
	for _, stage := range o.Open {
		if len(d.Stages) == 1 {
			return errors.New("only an ordinary stage can be open, and every layer after the entry's is blind; leave out --open")
		} else if stage < 1 || !d.InRing(stage) {
			return fmt.Errorf("--open takes stages from 1 to %d; the entry, stage 0, can never be open", len(d.Stages)-1)
		}
	}
	for _, stage := range o.Attested {
		if !d.InRing(stage) || slices.Contains(o.Open, stage) {
			return fmt.Errorf("--attested takes stages from 0 to %d that are not in --open", len(d.Stages)-1)
		}
	}
	taken := []string{Dir(o.Out)}
	if o.Recovery == RecoveryPath(o.Out) {
		taken = append(taken, o.Recovery)
	}
	for stage := range d.StagesAndSeats() {
		taken = append(taken, FounderDir(o.Out, d, stage))
	}
	if err := mustBeNew(taken, "--out"); err != nil || o.Recovery == "" || o.Recovery == RecoveryPath(o.Out) {
		return err
	}
	return checkRecoveryPath(o.Recovery, append(taken, filepath.Join(o.Out, siteName)))
}

func checkEntryAddrs(texts []string) error {
	addrs, err := p2p.ParseAddrs(texts)
	for i, addr := range addrs {
		_, id := peer.SplitAddr(addr)
		anyPort := slices.ContainsFunc(addr, func(c ma.Component) bool { return c.Value() == "0" })
		if id != "" || anyPort || len(addr) < 2 || manet.IsIPUnspecified(addr) {
			return fmt.Errorf("--peer %q is not where others can reach the new entry; give its host and a fixed port, such as 192.0.2.7:4001, with no /p2p/ID", texts[i])
		}
	}
	return err
}

// checkRecoveryPath finds out before the long work, and not after it, whether the file can be saved.
func checkRecoveryPath(path string, folders []string) error {
	if err := mustBeNew([]string{path}, "--recovery"); err != nil {
		return err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	for _, dir := range folders {
		dir, _ := filepath.Abs(dir) // It fails only if the call above does.
		if inner, err := filepath.Rel(dir, absolute); err == nil && filepath.IsLocal(inner) {
			return fmt.Errorf("--recovery must be outside %s, since it is kept offline and that folder is not", dir)
		}
	}
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = atomicfile.Write(path, nil, 0o600)
	}
	if err != nil {
		return fmt.Errorf("--recovery cannot be written (%w); name a file in a folder that can", err)
	}
	return os.Remove(path)
}

func mustBeNew(paths []string, flag string) error {
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists, and may be the only copy of what it holds; choose another %s", path, flag)
		}
	}
	return nil
}
