package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
)

// updateJSON is what --json prints.
type updateJSON struct {
	Revision int             `json:"revision"`
	Model    string          `json:"model"`
	Prices   manifest.Prices `json:"prices"`
	// InForce is false while it waits for the holders that are Declining. Before is the revision that was in force at the start.
	InForce bool `json:"in_force"`
	Before  int  `json:"before"`
	// Declining and Fetching are the holders that answer and do not work under it yet.
	Declining []string `json:"declining"`
	Fetching  []string `json:"fetching"`
	Paused    []string `json:"paused_versions"`
	Resumed   []string `json:"resumed_versions"`

	// entryPay is what an entry is left with for a token.
	entryPay int64
}

func newUpdateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update [--model NEWER] [--token-price N] [--layer-price N] [--rollback REVISION]",
		Short: "Replace the model by a newer checkpoint of the same shape, or change prices, while the ring serves",
		Long: "Members, links and the ledger stay. It returns when the new revision is in force.\n" +
			"If it is cut short, run it again; with no flags, it finishes the latest revision and shows where that stands.",
		Args: cobra.NoArgs,
	}
	var u publish.Update
	flags := cmd.Flags()
	flags.StringVar(&u.Model, "model", "", "the newer `MODEL`: a Hugging Face name, a folder or a GGUF file (with --rollback: where that revision's model is now)")
	tokenPrice := flags.Uint64("token-price", 0, "`CREDITS` that a client pays for a token (default: as it is)")
	layerPrice := flags.Uint64("layer-price", 0, "`CREDITS` that a holder earns for one token through one layer; a cut binds only holders who agree (default: as it is)")
	rollback := flags.Int("rollback", 0, "bring back the model and prices of this `REVISION`, where 0 is what was published first")
	flags.StringVar(&u.Recovery, "recovery", "", "the `FILE` that 'peernode publish' wrote, which prices do not need (default: recovery.json beside the publisher's folder)")
	flags.StringVar(&u.Calibration, "calibration", "", "calibrate q4_0 on this text `FILE` (default: a built-in mixture)")
	flags.BoolVar(&u.AllowDerived, "allow-derived", false, "give ordinary stages a private model that names a base or follows a public one, although their holders can then take it home")
	show := jsonFlag(cmd, func(w io.Writer, u updateJSON) error { return writeUpdate(w, u, givenFlags(cmd, "dir", "recovery")) })
	return withPublisher(cmd, func(p *publish.Publisher, _ []string) error {
		if flags.Changed("model") && strings.TrimSpace(u.Model) == "" {
			return errors.New("--model is empty; name the newer checkpoint, or leave it out")
		}
		if flags.Changed("token-price") {
			u.TokenPrice = tokenPrice
		}
		if flags.Changed("layer-price") {
			u.LayerPrice = layerPrice
		}
		if flags.Changed("rollback") {
			u.Rollback = rollback
		}
		u.Progress = console.NewMeter(cmd.ErrOrStderr()).Step
		u.Warn = func(text string) { console.Printf(cmd.ErrOrStderr(), "warning: %s\n", text) }
		outcome, err := p.Update(cmd.Context(), u)
		if err != nil {
			return err
		}
		return show(describeUpdate(outcome))
	})
}

func describeUpdate(o publish.Outcome) updateJSON {
	r := o.Revision
	described := updateJSON{
		Revision: r.Number, Model: r.Name, Prices: r.Prices, InForce: !o.AwaitsAgreement, Before: o.Before.Number, entryPay: r.Pay(0),
		Declining: []string{}, Fetching: []string{}, Paused: append([]string{}, o.Paused...), Resumed: append([]string{}, o.Resumed...),
	}
	for _, h := range o.Holders {
		name := fmt.Sprintf("%s (%s)", cmp.Or(printable.Line(h.Operator), printable.ShortID(h.ID.String())), r.Manifest.StageName(h.Stage))
		if h.Declines {
			described.Declining = append(described.Declining, name)
		} else if !h.Ready {
			described.Fetching = append(described.Fetching, name)
		}
	}
	return described
}

func writeUpdate(w io.Writer, u updateJSON, given string) error {
	say := func(format string, args ...any) { console.Printf(w, format+"\n", args...) }
	list := func(names []string) string { return english.WordSeries(names, "and") }
	state, when := "is in force", "now"
	if !u.InForce {
		state, when = "is signed, and waits for holders to agree", "then"
	}
	say("Revision %d %s: %s, at %d credits a token, of which a holder earns %d for each layer.", u.Revision, state, u.Model, u.Prices.Token, u.Prices.LayerToken)
	if len(u.Declining) > 0 {
		say("It lowers the pay of %s, who must run `peernode agree` in their folders to work under it.", list(u.Declining))
	}
	if !u.InForce {
		say("Revision %d is served until each stage has a holder that agrees, and the ring then changes over by itself.", u.Before)
	}
	if len(u.Fetching) > 0 {
		say("Still fetching it, from the others of their stages: %s.", list(u.Fetching))
	}
	if u.entryPay < 0 {
		say("An entry pays its holders %d credits more for a token than it takes.", -u.entryPay)
	}
	if len(u.Paused) > 0 {
		say("Paused %s, being tuned on the earlier weights: %s. You can still export them, and their tuners can run `peernode tune --replace`.", when, list(u.Paused))
	}
	if len(u.Resumed) > 0 {
		say("Served again %s, being tuned on these weights: %s.", when, list(u.Resumed))
	}
	if u.Before != u.Revision {
		say("To go back, run `peernode update --rollback %d%s`.", u.Before, given)
	}
	return nil
}
