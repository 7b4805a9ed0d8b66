package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/gateway"
	"github.com/gimbal/gimbal/internal/app/swarm"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/node"
)

const maxReplicas = 16

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Publish a small model, run its ring on this machine, and chat with it",
		Long:  "The peers are real, and listen only on loopback. A second run reuses the download and the publication.\nWith --http, a web page shows the ring while it answers. With --untrained, the ring first trains the model from nothing.",
		Args:  cobra.NoArgs,
	}
	var o swarm.Options
	var dir string
	dirFlag(cmd, &dir, dataDir("demo"))
	cmd.Flags().StringVar(&o.Publish.Model, "model", publish.DefaultModel, "a Hugging Face `NAME`, a folder or a GGUF file")
	checkLayout := layoutFlags(cmd, &o.Publish)
	cmd.Flags().IntVar(&o.Replicas, "replicas", 2, "how many peers hold each stage and seat, which with --untrained is 3 unless this is given")
	cmd.Flags().DurationVar(&o.Peer.Rotate, "rotate", 0, rotateUsage)
	draft := cmd.Flags().String("draft", "", "a small `MODEL` with the same tokenizer, with which the entries guess tokens")
	o.Prepare = func(name string, config *node.Config) {
		if strings.HasPrefix(name, swarm.Name(0, 1)) {
			config.Draft = *draft
		}
	}
	listen := httpFlags(cmd, "", "serve a web page and OpenAI's API on this `ADDRESS`, such as 127.0.0.1:8080, until stopped")
	readAliases, training := aliasFlag(cmd), newDemoTraining(cmd, &o.Publish)
	asker, givenAskFlag := newDemoAsker(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Publish.Untrained && !cmd.Flags().Changed("replicas") { // Three train better than two, and outvote a bad change.
			o.Replicas = pretrain.PlannedHolders
		}
		if o.Replicas < 1 || o.Replicas > maxReplicas {
			return fmt.Errorf("--replicas must be from 1 to %d", maxReplicas)
		}
		aliases, err := readAliases()
		if err := errors.Join(err, checkLayout(), asker.check()); err != nil {
			return err
		}
		suffix, err := training.prepare(&o.Publish, dir)
		if err != nil {
			return err
		}
		o.Publish.Out = filepath.Join(dir, swarm.PublicationName(o.Publish)+suffix)
		o.Peer.Log = newLogger(cmd, slog.LevelError)
		server, err := listen()
		if err != nil {
			return err
		}
		if server == nil && console.IsTyped(cmd.Flags().Lookup("alias")) {
			return errors.New("--alias is for the API; add --http 127.0.0.1:8080")
		} else if server == nil {
			if err := asker.readPiped(cmd.Context()); err != nil {
				return err
			}
			return runDemo(cmd.Context(), cmd.ErrOrStderr(), o, chatInDemo(cmd, asker, training))
		}
		defer server.Close()
		if name := givenAskFlag(); name != "" {
			return fmt.Errorf("--%s is for the terminal, and with --http the page or the API's caller decides; leave out one of the two", name)
		}
		return runDemo(cmd.Context(), cmd.ErrOrStderr(), o, func(s *swarm.Swarm, c *client.Client) error {
			joined := client.Only(c)
			if err := aliases.Check(cmd.Context(), joined); err != nil {
				return err
			}
			console.Printf(cmd.OutOrStdout(), "Open %[1]s in a browser. OpenAI's API is at %[1]s/v1. Ctrl-C stops.\n", server.URL())
			defer training.start(cmd.Context(), s, c)()
			return server.Serve(cmd.Context(), demoRoutes(s, c, gateway.New(joined, aliases), training.snapshot), o.Peer.Log)
		})
	}
	return cmd
}

// newDemoAsker also returns a function that names one of the asker's flags, if any was given.
func newDemoAsker(cmd *cobra.Command) (a *asker, given func() string) {
	others := map[string]bool{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { others[f.Name] = true })
	a = newAsker(cmd)
	var own []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !others[f.Name] {
			own = append(own, f.Name)
		}
	})
	return a, func() string {
		if i := slices.IndexFunc(own, func(name string) bool { return console.IsTyped(cmd.Flags().Lookup(name)) }); i >= 0 {
			return own[i]
		}
		return ""
	}
}

func chatInDemo(cmd *cobra.Command, asker *asker, training *demoTraining) func(*swarm.Swarm, *client.Client) error {
	return func(s *swarm.Swarm, c *client.Client) error {
		w := cmd.ErrOrStderr()
		asker.commands = []chatCommand{
			{"/ring", "", "show the peers", func(string) error { writeRing(w, s); return nil }},
			{"/ledger", "", "show what each has earned", func(string) error { writeContributions(w, s, s.Peers()); return nil }},
		}
		asker.after = func(answer client.Generation) { writeTrip(w, s, answer) }
		if s.Manifest.Untrained {
			loss, err := training.run(cmd.Context(), s, nil)
			if err != nil {
				return err
			}
			if asker.heldOutLoss = &loss; asker.asJSON && asker.piped && asker.prompt == "" {
				return console.JSON(cmd.OutOrStdout(), map[string]float64{"held_out_loss": loss})
			}
		}
		return asker.run(cmd.Context(), c.Current(cmd.Context()))
	}
}

func runDemo(ctx context.Context, w io.Writer, o swarm.Options, use func(*swarm.Swarm, *client.Client) error) error {
	console.Printf(w, "Starting peers on loopback, in %s\n", o.Publish.Out)
	s, err := swarm.Start(ctx, o)
	if err != nil {
		return err
	}
	peers := s.Peers()
	writeRing(w, s)
	c, err := s.Client(ctx, "client")
	if err == nil {
		err = errors.Join(use(s, c), c.Close())
	}
	for _, peer := range s.Peers() {
		if peer.Stage == 0 {
			peer.Drain(context.WithoutCancel(ctx)) // It pays the last receipts, so that the table is whole.
		}
	}
	if err := errors.Join(err, s.Close()); err != nil {
		return err
	}
	writeContributions(w, s, peers)
	return nil
}
