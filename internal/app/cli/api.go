package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/gateway"
)

// Near this many bytes, the collector runs sooner, so that the garbage of large requests does not double the process.
const apiMemory = 350 << 20

func newAPICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "api",
		Short: "Serve OpenAI's HTTP API from every model that you have joined",
		Long:  "Serve /v1/models, /v1/chat/completions and /v1/completions, and pay with this folder's credit.\nPrograms that use OpenAI's API need only the base URL that this prints.",
	}
	withJoined, dirs := joinedFlags(cmd), dirsFlag(cmd, clientDir())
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
		return withJoined(args, *dirs, func(joined *client.Joined) error {
			log := newLogger(cmd, slog.LevelInfo)
			first, names, err := openAll(cmd.Context(), joined, log)
			if err == nil {
				err = aliases.Check(cmd.Context(), joined)
			}
			if err != nil {
				return err
			}
			log.Info("serving OpenAI's API", "model", strings.Join(names, ", "), "base_url", server.URL()+"/v1", "page", server.URL())
			return server.Serve(cmd.Context(), clientRoutes(joined, first, gateway.New(joined, aliases)), log)
		})
	}
	return cmd
}

// openAll goes on without a model that cannot be opened, as when its publisher has revoked this client, if another can.
func openAll(ctx context.Context, joined *client.Joined, log *slog.Logger) (first *client.Client, names []string, failure error) {
	models := joined.Models()
	for _, m := range models {
		c, err := m.Load(ctx)
		if err == nil {
			first, names = cmp.Or(first, c), append(names, m.Name())
		} else if failure = cmp.Or(failure, err); len(models) > 1 {
			log.Warn("this model cannot be asked", "model", m.Name(), "error", err)
		}
	}
	if first == nil {
		return nil, nil, failure
	}
	return first, names, nil
}

func aliasFlag(cmd *cobra.Command) (read func() (gateway.Aliases, error)) {
	written := cmd.Flags().StringSlice("alias", nil, "have the API answer to this `NAME` with the base model, or with a tuned version if it is NAME=VERSION (may be repeated)")
	return func() (gateway.Aliases, error) { return gateway.ParseAliases(*written) }
}
