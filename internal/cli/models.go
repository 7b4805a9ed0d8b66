package cli

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/client"
	"github.com/gimbal/gimbal/internal/console"
	"github.com/gimbal/gimbal/internal/versions"
)

// versionJSON is a model that a client can ask. The base model has only a name and a CID.
type versionJSON struct {
	Name    string    `json:"name"`
	CID     string    `json:"cid"`
	Created time.Time `json:"created,omitzero"`
	Tuner   string    `json:"tuner,omitempty"`
	Steps   int       `json:"steps,omitempty"`
	Rank    int       `json:"rank,omitempty"`
	Pieces  []string  `json:"pieces,omitempty"`
}

func describeVersion(v versions.Version) versionJSON {
	described := versionJSON{Name: v.Name, CID: v.CID.String(), Created: v.Created, Tuner: cmp.Or(v.Tuner.Operator, v.Tuner.ID.String()), Steps: v.Steps, Rank: v.Rank}
	for _, piece := range v.Pieces {
		described.Pieces = append(described.Pieces, piece.CID.String())
	}
	return described
}

func newModelsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "models", Short: "List the model and its tuned versions, or remove a version"}
	withClient := clientFlags(cmd)
	remove := cmd.Flags().String("remove", "", "stop serving this `VERSION` and delete its pieces, for good; it needs a tuner's grant")
	show := jsonFlag(cmd, writeModels)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withClient(args, func(c *client.Client) error {
			if cmd.Flags().Changed("remove") {
				if err := removeVersion(cmd, c, *remove); err != nil {
					return err
				}
			}
			return listModels(cmd, c, show)
		})
	}
	return cmd
}

func removeVersion(cmd *cobra.Command, c *client.Client, name string) error {
	v, err := c.Resolve(cmd.Context(), name)
	if err := cmp.Or(c.MayTune(), err); err != nil {
		return err
	}
	if !v.CID.Defined() {
		return errors.New("the base model cannot be removed; give --remove the name of a tuned version")
	}
	_, err = c.Publish(cmd.Context(), versions.Description{Name: v.Name})
	return err
}

func listModels(cmd *cobra.Command, c *client.Client, show func([]versionJSON) error) error {
	catalogue, err := c.Versions(cmd.Context())
	if err != nil {
		return err
	}
	models := []versionJSON{{Name: c.Manifest.Name, CID: c.Manifest.CID.String()}}
	for _, v := range catalogue.Served() {
		models = append(models, describeVersion(v))
	}
	return show(models)
}

func writeModels(out io.Writer, models []versionJSON) error {
	w := console.NewTable(out)
	console.Printf(w, "NAME\tCID\tTUNED\n%s\t%s\t-\n", models[0].Name, models[0].CID)
	for _, v := range models[1:] {
		console.Printf(w, "%s\t%s\t%s, in %d steps, by %s\n", v.Name, v.CID, v.Created.Local().Format(time.DateTime), v.Steps, v.Tuner)
	}
	return w.Flush()
}
