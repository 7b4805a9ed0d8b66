package cli

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/gateway"
)

// httpFlags adds --http and --api-key. listen takes the address, and returns nil if it is empty.
func httpFlags(cmd *cobra.Command, fallback, usage string) (listen func() (*gateway.Server, error)) {
	address := cmd.Flags().String("http", fallback, usage)
	key := cmd.Flags().String("api-key", "", "the `KEY` that HTTP requests must carry, needed on any address but loopback; the variable keeps it out of the process list")
	return func() (*gateway.Server, error) {
		if *address == "" {
			return nil, nil
		}
		return gateway.Listen(*address, *key)
	}
}

// clientFlags adds the flags of a command that is a client. run gets it open.
func clientFlags(cmd *cobra.Command) (with func(args []string, run func(*client.Client) error) error) {
	var config client.Config
	dirFlag(cmd, &config.Dir, clientDir())
	invite := joinFlag(cmd)
	peerFlag(cmd, &config.Peers, "the `ADDRESS` of the entry, or of any peer if it ends in /p2p/ID")
	cmd.Flags().BoolVar(&config.AttestedEntry, "attested-entry", false, "send prompts only to an entry that proves that it runs in a confidential VM")
	return func(args []string, run func(*client.Client) error) (err error) {
		if config.Invite, err = invite(args); err != nil {
			return err
		}
		config.Log = newLogger(cmd, slog.LevelWarn)
		c, err := client.Open(cmd.Context(), config)
		if err != nil {
			return err
		}
		return errors.Join(run(c), c.Close())
	}
}

func newAPICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "api",
		Short: "Serve OpenAI's HTTP API from a model",
		Long:  "Serve /v1/models, /v1/chat/completions and /v1/completions, and pay with this folder's credit.\nPrograms that use OpenAI's API need only the base URL that this prints.",
	}
	withClient := clientFlags(cmd)
	listen := httpFlags(cmd, "127.0.0.1:8080", "the `ADDRESS` to serve on")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		server, err := listen()
		if server == nil {
			return cmp.Or(err, errors.New("--http is empty; give an address such as 127.0.0.1:8080"))
		}
		defer server.Close()
		return withClient(args, func(c *client.Client) error {
			log := newLogger(cmd, slog.LevelInfo)
			log.Info("serving OpenAI's API", "model", c.Manifest.Name, "base_url", server.URL()+"/v1", "page", server.URL())
			return server.Serve(cmd.Context(), clientRoutes(c), log)
		})
	}
	return cmd
}
