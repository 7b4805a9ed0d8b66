package cli

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/client"
	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/versions"
)

// versionJSON is a model that a client can ask. The base model has only a name, a CID, its revision and the price of a token.
type versionJSON struct {
	Name     string    `json:"name"`
	CID      string    `json:"cid"`
	Revision *int      `json:"revision,omitempty"`
	Price    *uint64   `json:"price,omitempty"`
	Created  time.Time `json:"created,omitzero"`
	Tuner    string    `json:"tuner,omitempty"`
	Steps    int       `json:"steps,omitempty"`
	Rank     int       `json:"rank,omitempty"`
	Pieces   []string  `json:"pieces,omitempty"`
	// Kept says that the publisher has it served whatever becomes of its tuner. Unserved says why it cannot be asked now.
	Kept     bool   `json:"kept,omitempty"`
	Unserved string `json:"unserved,omitempty"`
}

func describeVersion(v versions.Version) versionJSON {
	described := versionJSON{Name: v.Name, CID: v.CID.String(), Created: v.Created, Tuner: v.Owner(), Kept: v.Kept(), Steps: v.Steps, Rank: v.Rank}
	for _, piece := range v.Pieces {
		described.Pieces = append(described.Pieces, piece.CID.String())
	}
	return described
}

func newModelsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "models", Short: "List the models and their tuned versions, or remove or keep a version",
		Long: "It works in a client's folder, where a tuner may remove its own versions, and in the publisher's, which may remove or keep any.",
	}
	var dir string
	dirFlag(cmd, &dir, clientDir())
	withJoined, flags := joinedFlags(cmd), cmd.Flags()
	remove := flags.String("remove", "", "stop serving this `VERSION` and delete its pieces, for good; the publisher also frees its name")
	keep := flags.String("keep", "", "as the publisher, serve this `VERSION` although its tuner is revoked")
	cmd.MarkFlagsMutuallyExclusive("remove", "keep")
	show := jsonFlag(cmd, writeModels)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if folder.Dir(dir).Has(folder.Book) || folder.Dir(publish.Dir(dir)).Has(folder.Book) {
			peers, _ := flags.GetStringSlice("peer")
			return inPublisher(ctx, dir, peers, func(p *publish.Publisher) (err error) {
				switch {
				case len(args) > 0 || flags.Changed("join"):
					err = errors.New("in the publisher's folder, `peernode models` takes no invite and no argument; a version's name goes after --remove or --keep")
				case flags.Changed("remove") || flags.Changed("keep"):
					err = p.RuleOnVersion(ctx, *remove+*keep, flags.Changed("keep"))
				}
				if err != nil {
					return err
				}
				catalogue, err := p.Versions(ctx)
				if err != nil {
					return err
				}
				return show(describeModels(p.Manifest, p.InForce().Number, catalogue))
			})
		}
		if flags.Changed("keep") {
			return errors.New("only the publisher may keep a version; give --dir the OUT/publisher that `peernode publish` wrote")
		}
		return withJoined(args, []string{dir}, func(joined *client.Joined) error {
			if flags.Changed("remove") {
				m, version := joined.Choose(*remove)
				c, err := m.Open(ctx)
				if err == nil {
					err = c.Remove(ctx, version)
				}
				if err != nil {
					return joined.Explain(err)
				}
			}
			listings, err := joined.List(ctx)
			if err != nil {
				return err
			}
			return show(describeJoined(listings))
		})
	}
	return cmd
}

func describeJoined(listings []client.Listing) (all []versionJSON) {
	for _, l := range listings {
		if l.Err != nil {
			all = append(all, versionJSON{Name: l.Name(), CID: l.CID.String(), Unserved: l.Err.Error()})
			continue
		}
		models := describeModels(l.Client.Manifest, l.Client.Revision(), l.Catalogue)
		for i, m := range models {
			v := versions.Version{Description: versions.Description{Name: m.Name}}
			if i > 0 {
				v, _ = l.Catalogue.Named(m.Name)
			}
			models[i].Name = l.NameOf(v)
		}
		all = append(all, models...)
	}
	return all
}

func describeModels(m *manifest.Manifest, revision int, catalogue *versions.Catalogue) []versionJSON {
	models := []versionJSON{{Name: m.Name, CID: m.CID.String(), Revision: &revision, Price: &m.Prices.Token}}
	for _, v := range catalogue.Stored() {
		described := describeVersion(v)
		if fault := catalogue.Fault(v); fault != nil {
			described.Unserved = fault.Error()
		}
		models = append(models, described)
	}
	return models
}

func writeModels(out io.Writer, models []versionJSON) error {
	w := console.NewTable(out)
	console.Printf(w, "NAME\tCID\tTUNED\n")
	var unserved string
	for _, v := range models {
		if v.Kept && v.Unserved == "" {
			v.Tuner += ", kept by the publisher"
		}
		switch {
		case v.Unserved != "" && v.Tuner == "":
			unserved += fmt.Sprintf("\nNot served: %s: %s.\n", v.Name, printable.Line(v.Unserved))
		case v.Unserved != "":
			unserved += fmt.Sprintf("\nNot served: %s, by %s: %s.\n", v.Name, v.Tuner, v.Unserved)
		case v.Tuner == "":
			console.Printf(w, "%s\t%s\t- (revision %d, at %d credits a token)\n", v.Name, v.CID, *v.Revision, *v.Price)
		default:
			console.Printf(w, "%s\t%s\t%s, in %d steps, by %s\n", v.Name, v.CID, v.Created.Local().Format(time.DateTime), v.Steps, v.Tuner)
		}
	}
	err := w.Flush()
	console.Printf(out, "%s", unserved)
	return err
}
