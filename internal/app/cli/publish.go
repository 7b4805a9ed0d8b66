package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/ledger/record"
)

// layoutFlags adds --stages, --blind, --quant and their kin, and returns a function that checks them into o.
func layoutFlags(cmd *cobra.Command, o *publish.Options) func() error {
	cmd.Flags().IntVar(&o.Stages, "stages", publish.DefaultStages, "how many stages to cut the model into, counting the entry but no blind stage")
	cmd.Flags().StringVar(&o.Blind, "blind", "", "the `LAYERS` whose holders see neither weights nor prompts: all, none, a count after the entry's own such as 8, or a range such as 2-9")
	cmd.Flags().IntVar(&o.BlindStages, "blind-stages", 0, "how many blind stages to cut those layers into, each with three seats (default 1)")
	cmd.Flags().IntVar(&o.EntryLayers, "entry-layers", 0, "how many layers the entry holds: more is harder to replace, but slows the ring (default: what balances the stages, or none with blind layers)")
	quant := cmd.Flags().String("quant", string(model.Q8_0), "the shards' `FORMAT`: f32, f16, q8_0 or q4_0")
	return func() (err error) {
		if o.IsBlind() && !cmd.Flags().Changed("stages") {
			o.Stages = 0
		} else if o.Stages < 1 || o.Stages == 1 && !o.IsBlind() {
			return errors.New("--stages must be at least 2, since one stage would be the whole model")
		}
		if cmd.Flags().Changed("blind-stages") && o.BlindStages < 1 {
			return errors.New("--blind-stages must be at least 1; for no blind stage, use --blind none")
		}
		o.Quant, err = model.ParseQuant(*quant)
		o.Progress = console.NewMeter(cmd.ErrOrStderr()).Step
		o.Warn = func(text string) { console.Printf(cmd.ErrOrStderr(), "warning: %s\n", text) }
		return err
	}
}

// checkChosen stops a model that ordinary stages would give away, until the publisher has chosen a layout.
func checkChosen(ctx context.Context, o publish.Options) error {
	if strings.TrimSpace(o.Blind) != "" || o.Untrained {
		return nil
	}
	err := publish.CheckDerived(ctx, o.Model)
	if errors.Is(err, model.ErrBlindMixture) {
		var later []string
		for stage := 1; stage < min(cmp.Or(o.Stages, publish.DefaultStages), 1000); stage++ {
			later = append(later, strconv.Itoa(stage))
		}
		return fmt.Errorf("%w.\nRun the command again with one of these:\n"+
			"  --blind none --attested %s --policy FILE\n                 Only confidential VMs get the stages after the entry\n"+
			"  --blind none   Ordinary stages, if the model is public anyway or you trust every operator", err, strings.Join(later, ","))
	}
	if errors.Is(err, publish.ErrDerived) {
		return fmt.Errorf("%w.\nRun the command again with one of these:\n"+
			"  --blind all    Holders see only random numbers, but a token takes four round trips a layer, so they must be near the entry\n"+
			"  --blind none   Ordinary stages, if the model is public anyway or you trust every operator", err)
	}
	return err
}

func newPublishCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "publish [MODEL]",
		Short: "Cut a model into stages, and write a folder for its publisher and one for each founder",
		Long:  "MODEL is a Hugging Face name, a folder or a GGUF file. The default is " + publish.DefaultModel + ".",
		Args:  cobra.MaximumNArgs(1),
	}
	var o publish.Options
	var prices manifest.Prices
	var chain manifest.Chain
	flags := cmd.Flags()
	checkLayout, readCut := layoutFlags(cmd, &o), cutFlags(cmd, &o)
	flags.BoolVar(&o.Untrained, "untrained", false, "take only MODEL's config and tokenizer, for a model that its holders found and train, and that nobody ever has whole")
	flags.StringVar(&o.Out, "out", publishedDir(), "the `FOLDER` in which to write publisher, stage-0 and so on")
	peerFlag(cmd, &o.Peers, "the `ADDRESS` at which the entry will listen")
	flags.StringVar(&o.Recovery, "recovery", "", "the `FILE` for the secret that can replace a lost stage, to keep offline (default: recovery.json in --out)")
	noRecovery := flags.Bool("no-recovery", false, "write no recovery file, so that losing every holder of one stage ends the publication")
	flags.StringSliceVar(&o.Operators, "operators", nil, "the `NAMES` of those who will get stage-1, stage-2 and so on, and then seat-a1, seat-a2 and so on (default: you run every founder)")
	flags.StringVar(&o.Calibration, "calibration", "", "calibrate q4_0 on this text `FILE`, like what the model will be asked (default: a built-in mixture)")
	flags.IntSliceVar(&o.Open, "open", nil, "`STAGES` that anyone may hold, such as 1,2; the rest need an invite for each operator")
	flags.IntSliceVar(&o.Attested, "attested", nil, "`STAGES` to release only into confidential VMs, such as 0,2; needs --policy")
	flags.StringVar(&o.Policy, "policy", "", "the JSON `FILE` that lists the images and least firmware of those VMs")
	flags.BoolVar(&o.Unshielded, "unshielded", false, "let other operators hold the entry, so that the community together holds the whole model")
	flags.BoolVar(&o.AllowLogprobs, "allow-logprobs", false, "let clients ask for log-probabilities and any logit_bias, from which they can work out the head")
	flags.DurationVar(&o.Lease, "lease", publish.DefaultLease, "how long a holder may serve without hearing from an entry")
	flags.DurationVar(&o.LinkExpiry, "link-expiry", publish.DefaultLinkExpiry, "how long a silent link is kept while another works")
	flags.Uint64Var(&prices.Token, "token-price", 0, "`CREDITS` that a client pays for a token (default: the number of layers, with each blind one counted three times)")
	flags.Uint64Var(&prices.LayerToken, "layer-price", 0, "`CREDITS` that a holder earns for one token through one layer (default 1)")
	flags.Uint64Var(&chain.ID, "chain-id", 0, "settle receipts on the EVM chain with this `ID`")
	flags.StringVar(&chain.Contract, "contract", "", "the `ADDRESS` that 'peernode ledger deploy' printed")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if o.Lease == 0 || o.LinkExpiry == 0 { // Options would take 0 for the default.
			return fmt.Errorf("--lease and --link-expiry must each be at least %s", manifest.MinLease)
		}
		if *noRecovery && o.Recovery != "" {
			return errors.New("--recovery names a file and --no-recovery wants none; give only one")
		}
		return errors.Join(together(cmd, "token-price", "layer-price"), together(cmd, "chain-id", "contract"))
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if o.Model = publish.DefaultModel; len(args) == 1 {
			o.Model = args[0]
		}
		if o.Recovery == "" && !*noRecovery && !o.Untrained {
			o.Recovery = publish.RecoveryPath(o.Out)
		}
		if flags.Changed("token-price") {
			o.Prices = &prices
		}
		if flags.Changed("chain-id") {
			contract, err := record.ParseAddress(chain.Contract)
			if err != nil || chain.ID == 0 {
				return errors.Join(errors.New("give --chain-id and --contract as `peernode ledger deploy` printed them"), err)
			}
			o.Chain = &manifest.Chain{ID: chain.ID, Contract: contract.Hex()}
		}
		if err := errors.Join(checkLayout(), readCut()); err != nil {
			return err
		}
		if err := checkChosen(cmd.Context(), o); err != nil {
			return err
		}
		m, err := publish.Publish(cmd.Context(), o)
		if err != nil {
			return err
		}
		return writePublication(cmd.OutOrStdout(), o, m)
	}
	return cmd
}
