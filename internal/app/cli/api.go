package cli

import (
	"cmp"
	"errors"
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/gateway"
)

// Near this many bytes, the collector runs sooner, so that the garbage of large requests does not double the process.
const apiMemory = 350 << 20

func newAPICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "api",
		Short: "Serve OpenAI's HTTP API from a model",
		Long:  "Serve /v1/models, /v1/chat/completions and /v1/completions, and pay with this folder's credit.\nPrograms that use OpenAI's API need only the base URL that this prints.",
	}
	withClient := clientFlags(cmd)
	listen := httpFlags(cmd, "127.0.0.1:8080", "the `ADDRESS` to serve on")
	readAliases := aliasFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		aliases, err := readAliases()
		if err != nil {
			return err
		}
		debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), apiMemory))
		server, err := listen()
		if server == nil {
			return cmp.Or(err, errors.New("--http is empty; give an address such as 127.0.0.1:8080"))
		}
		defer server.Close()
		return withClient(args, func(c *client.Client) error {
			if err := aliases.Check(cmd.Context(), c); err != nil {
				return err
			}
			log := newLogger(cmd, slog.LevelInfo)
			log.Info("serving OpenAI's API", "model", c.Manifest.Name, "base_url", server.URL()+"/v1", "page", server.URL())
			return server.Serve(cmd.Context(), clientRoutes(c, gateway.New(c, aliases)), log)
		})
	}
	return cmd
}

func aliasFlag(cmd *cobra.Command) (read func() (gateway.Aliases, error)) {
	written := cmd.Flags().StringSlice("alias", nil, "have the API answer to this `NAME` with the base model, or with a tuned version if it is NAME=VERSION (may be repeated)")
	return func() (gateway.Aliases, error) { return gateway.ParseAliases(*written) }
}
