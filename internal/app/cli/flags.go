package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/app/httpserver"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/node"
)

// together refuses one of two flags without the other.
func together(cmd *cobra.Command, a, b string) error {
	if cmd.Flags().Changed(a) != cmd.Flags().Changed(b) {
		return fmt.Errorf("--%s and --%s go together; give both, or neither", a, b)
	}
	return nil
}

func dirFlag(cmd *cobra.Command, dir *string, fallback string) {
	cmd.Flags().StringVar(dir, "dir", fallback, "the data `FOLDER`")
}

func peerFlag(cmd *cobra.Command, peers *[]string, usage string) {
	cmd.Flags().StringSliceVar(peers, "peer", nil, usage+" (a multiaddr or HOST:PORT; may be repeated)")
}

// jsonFlag adds --json. show prints a result as JSON if it was given, and otherwise in prose.
func jsonFlag[R any](cmd *cobra.Command, prose func(io.Writer, R) error) (show func(R) error) {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return func(result R) error {
		if *asJSON {
			return console.JSON(cmd.OutOrStdout(), result)
		}
		return prose(cmd.OutOrStdout(), result)
	}
}

// joinFlag returns the invite, which a shell splits into arguments if it was pasted with spaces or line breaks in it.
func joinFlag(cmd *cobra.Command) func(args []string) (string, error) {
	invite := cmd.Flags().String("join", "", "the `INVITE` that the publisher gave you; needed only the first time")
	return func(args []string) (string, error) {
		switch {
		case cmd.Flags().Changed("join") && strings.TrimSpace(*invite) == "":
			return "", errors.New("--join is empty; give it the line that `peernode invite` printed")
		case *invite == "" && len(args) > 0:
			return "", fmt.Errorf("`%s` takes only flags; an invite goes after --join, and a prompt after --prompt", cmd.CommandPath())
		}
		return strings.Join(append([]string{*invite}, args...), " "), nil
	}
}

// httpFlags adds --http, --api-key and those of TLS. listen takes the address, and returns nil if it is empty.
func httpFlags(cmd *cobra.Command, fallback, usage string) (listen func() (*httpserver.Server, error)) {
	address := cmd.Flags().String("http", fallback, usage)
	key := cmd.Flags().String("api-key", "", "the `KEY` that HTTP requests must carry, needed on any address but loopback; the variable keeps it out of the process list")
	certificate := cmd.Flags().String("tls-cert", "", "serve HTTPS with the certificate chain in this PEM `FILE`")
	private := cmd.Flags().String("tls-key", "", "the PEM `FILE` with that certificate's private key")
	return func() (*httpserver.Server, error) {
		switch secure := *certificate+*private != "" || strings.HasPrefix(*address, "https://"); {
		case *address == "":
			return nil, nil
		case !secure:
			return httpserver.Listen(*address, *key)
		case *certificate == "" || *private == "":
			return nil, errors.New("HTTPS needs both --tls-cert and --tls-key")
		}
		server, err := httpserver.Listen(*address, *key)
		if err != nil {
			return nil, err
		}
		if err := server.UseTLS(*certificate, *private); err != nil {
			server.Close()
			return nil, err
		}
		return server, nil
	}
}

// clientConfigFlags adds the flags of a command that is a client, all but --dir.
func clientConfigFlags(cmd *cobra.Command) (read func(args []string) (client.Config, error)) {
	var config client.Config
	invite := joinFlag(cmd)
	peerFlag(cmd, &config.Peers, "the `ADDRESS` of the entry, or of any peer if it ends in /p2p/ID")
	cmd.Flags().BoolVar(&config.AttestedEntry, "attested-entry", false, "send prompts only to an entry that proves that it runs in a confidential VM")
	cmd.Flags().BoolVar(&config.Private, "private", false, "refuse a model whose holders could see your text, and use no speculation or prefix cache")
	maxPrice := cmd.Flags().Uint64("max-price", 0, "ask nothing while a token costs more than so many `CREDITS` (default: follow the price, and say when it changes)")
	return func(args []string) (_ client.Config, err error) {
		if cmd.Flags().Changed("max-price") {
			config.MaxPrice = maxPrice
		}
		config.Invite, err = invite(args)
		config.Log = newLogger(cmd, slog.LevelWarn)
		return config, err
	}
}

// withPublisher adds the flags of a command that works in the publisher's folder.
func withPublisher(cmd *cobra.Command, run func(p *publish.Publisher, args []string) error) *cobra.Command {
	var dir string
	var peers []string
	dirFlag(cmd, &dir, publish.Dir(publishedDir()))
	peerFlag(cmd, &peers, "an entry's `ADDRESS`, which is remembered")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return inPublisher(cmd.Context(), dir, peers, func(p *publish.Publisher) error { return run(p, args) })
	}
	return cmd
}

func inPublisher(ctx context.Context, dir string, peers []string, run func(*publish.Publisher) error) error {
	p, err := publish.Open(ctx, publish.Config{Dir: dir, Peers: peers})
	if err != nil {
		return err
	}
	p.Learn(foundingEntryAddrs(ctx, dir))
	return errors.Join(run(p), p.Close())
}

// foundingEntryAddrs spares the publisher --peer when the entry runs from the folder beside its own.
func foundingEntryAddrs(ctx context.Context, dir string) []string {
	for _, out := range []string{filepath.Join(dir, ".."), dir} {
		if status, err := node.ReadStatus(ctx, publish.StageDir(out, 0)); err == nil {
			return status.Addrs
		}
	}
	return nil
}
