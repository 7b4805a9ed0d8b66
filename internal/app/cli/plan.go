package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/gimbal/gimbal/internal/app/console"
	"github.com/gimbal/gimbal/internal/base/printable"
	"github.com/gimbal/gimbal/internal/compute/blind"
	"github.com/gimbal/gimbal/internal/member/manifest"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/publish"
	"github.com/gimbal/gimbal/internal/train/pretrain"
	"github.com/gimbal/gimbal/node"
	"github.com/gimbal/gimbal/transform/mesh"
)

const (
	// The estimate assumes that decoding reads the weights at this share of the memory's bandwidth. simnet bench measures it.
	bandwidthShare = 0.7
	// nearbyLatency is one way, on a LAN, with the work of sending.
	nearbyLatency = 500 * time.Microsecond
	// A blind layer takes four round trips.
	blindHops = 8
)

// cutFlags adds the flags for uneven stages, and returns a function that reads them into o.
func cutFlags(cmd *cobra.Command, o *publish.Options) func() error {
	sizes := cmd.Flags().StringSlice("memory", nil, "cut stages to fit holders of this `SIZE`, such as 16GB, or give one for each stage, the entry first: 8GB,32GB,16GB")
	cmd.Flags().IntSliceVar(&o.Layers, "layers", nil, "the `COUNTS` of layers in each stage, the entry first, such as 4,12,14")
	return func() error {
		for _, size := range *sizes {
			bytes, err := parseMemory(strings.TrimSpace(size))
			if err != nil || bytes == 0 {
				return fmt.Errorf("--memory %q is not a size; write it like 4GB or 512MiB", size)
			}
			o.Memory = append(o.Memory, bytes)
		}
		if !cmd.Flags().Changed("stages") {
			o.Stages = 0
		}
		return nil
	}
}

// planJSON is what --json prints. Speeds are in tokens a second, for one session with no speculation.
type planJSON struct {
	Model     string `json:"model"`
	Supported bool   `json:"supported"`
	Reason    string `json:"reason,omitempty"`
	*layoutJSON
}

type layoutJSON struct {
	Architecture  string      `json:"architecture"`
	Quant         model.Quant `json:"quant"`
	Weights       int64       `json:"weights"`
	ActiveWeights int64       `json:"active_weights"`
	// FewestStages is for holders that all have one --memory.
	FewestStages int            `json:"fewest_stages,omitempty"`
	Stages       []plannedStage `json:"stages"`
	Bandwidth    uint64         `json:"bandwidth"`
	Latency      float64        `json:"latency_seconds"`
	NearbySpeed  float64        `json:"nearby_tokens_per_second"`
	Speed        float64        `json:"tokens_per_second"`
}

type plannedStage struct {
	Name   string `json:"name"`
	Layers [2]int `json:"layers"` // the first and the last
	Bytes  int64  `json:"bytes"`
	Memory int64  `json:"memory"`
	// The period of rotation is with one holder of each stage, and then with a holder's full number of links. A seat has none.
	Rotation     float64 `json:"rotation_seconds,omitempty"`
	BusyRotation float64 `json:"busy_rotation_seconds,omitempty"`
	Speed        float64 `json:"tokens_per_second"`
}

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Say whether a model is supported, and what its stages would need, from its config alone",
		Long:  "MODEL is a Hugging Face name, a folder, a config.json or a GGUF file. `peernode publish` takes the same flags, and cuts the same stages.",
		Args:  cobra.MaximumNArgs(1),
	}
	var o publish.Options
	checkLayout, readCut := layoutFlags(cmd, &o), cutFlags(cmd, &o)
	cmd.Flags().BoolVar(&o.Untrained, "untrained", false, fmt.Sprintf("leave room to train every weight, with up to %d holders of each stage and the default --window", pretrain.PlannedHolders))
	bandwidth := cmd.Flags().String("bandwidth", "25GB", "the `SIZE` that a holder reads from memory in a second, which limits its speed")
	latency := cmd.Flags().Duration("latency", 25*time.Millisecond, "the delay from one holder to the next, one way")
	show := jsonFlag(cmd, writePlan)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		perSecond, err := humanize.ParseBytes(strings.TrimSuffix(strings.TrimSpace(*bandwidth), "/s"))
		switch {
		case len(args) == 0:
			return errors.New("name a model, such as `peernode plan " + publish.DefaultModel + " --memory 4GB`")
		case err != nil || perSecond < 1e6 || *latency < 0:
			return errors.New("write --bandwidth like 25GB, and --latency like 25ms")
		}
		if err := errors.Join(checkLayout(), readCut()); err != nil {
			return err
		}
		config, err := hub.FetchConfig(cmd.Context(), args[0])
		if unsupported, ok := errors.AsType[hub.Rejection](err); ok {
			return errors.Join(show(planJSON{Model: args[0], Reason: unsupported.Error()}), fmt.Errorf("%s is not supported: %w", args[0], err))
		} else if err != nil {
			return err
		}
		layout, err := planLayout(o, config, perSecond, *latency)
		if err != nil {
			return fmt.Errorf("%s is supported, but %w", args[0], err)
		}
		return show(planJSON{Model: args[0], Supported: true, layoutJSON: layout})
	}
	return cmd
}

func planLayout(o publish.Options, c model.Config, bandwidth uint64, latency time.Duration) (*layoutJSON, error) {
	d, err := o.Plan(c)
	if err != nil {
		return nil, err
	}
	c = d.Config
	whole := model.Range{End: c.Layers}
	l := &layoutJSON{Architecture: c.Architecture, Quant: d.Quant, Weights: whole.Stored(c), ActiveWeights: whole.Cost(c), Bandwidth: bandwidth, Latency: latency.Seconds()}
	if len(o.Memory) == 1 {
		l.FewestStages, _ = o.FewestStages(c) // Plan has asked the same.
	}
	var seconds float64
	for number := range d.StagesAndSeats() {
		layers := d.Held(number).Layers
		s := plannedStage{Name: d.StageName(number), Layers: [2]int{layers.First, layers.End - 1}}
		var read float64
		if seat, isSeat := d.Seat(number); isSeat {
			shares, err := blind.NewLayout(c, layers)
			if err != nil {
				return nil, err
			}
			s.Bytes, read = shares.Bytes(), float64(shares.Bytes())
			s.Memory, _ = node.Memory(&manifest.Manifest{Description: d}, number)
			if s.Speed = bandwidthShare * float64(bandwidth) / read; seat.Number == 1 { // The three work at once.
				seconds += 1 / s.Speed
			}
		} else {
			spec := d.ShardSpec(number)
			blindWeights := spec.Blind.Stored(c)
			if spec.Blind.Entry() { // That counts the embedding and the head, which are never blind.
				blindWeights -= model.Range{}.Stored(c)
			}
			s.Bytes, s.Memory = spec.Bytes, o.Needs(spec, len(d.Stages))
			read = float64(spec.Bytes) * float64(layers.Cost(c)-blindWeights) / float64(layers.Stored(c)-blindWeights)
			s.Speed = bandwidthShare * float64(bandwidth) / read
			if seconds += 1 / s.Speed; len(d.Stages) > 1 {
				fewest, most := mesh.Periods(c.Width)
				s.Rotation, s.BusyRotation = fewest.Seconds(), most.Seconds()
			}
		}
		l.Stages = append(l.Stages, s)
	}
	hops := blindHops * d.BlindLayers().Len()
	if len(d.Stages) > 1 {
		hops += len(d.Stages)
	}
	l.NearbySpeed, l.Speed = 1/(seconds+float64(hops)*nearbyLatency.Seconds()), 1/(seconds+float64(hops)*latency.Seconds())
	return l, nil
}

// estimate keeps two digits.
func estimate(n float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'g', 2, 64), 64) // It has just been written.
	return humanize.Commaf(rounded)
}

func countWeights(n int64) string {
	if n < 1e9 {
		return estimate(float64(n)/1e6) + " million"
	}
	return fmt.Sprintf("%.1f billion", float64(n)/1e9)
}

func writePlan(out io.Writer, p planJSON) error {
	if !p.Supported { // The error says why.
		return nil
	}
	console.Printf(out, "%s is supported: %s, with %s weights", printable.Line(p.Model), p.Architecture, countWeights(p.Weights))
	if p.ActiveWeights < p.Weights*3/4 {
		console.Printf(out, ", of which a token uses %s", countWeights(p.ActiveWeights))
	}
	console.Printf(out, ".\n")
	if p.FewestStages > 0 {
		console.Printf(out, "With that memory, it needs at least %s in %s.\n", english.Plural(p.FewestStages, "stage", ""), p.Quant)
	}
	w := console.NewTable(out)
	console.Printf(w, "\nHOLDS\tLAYERS\tSIZE IN %s\tMEMORY\tROTATES EVERY\tTOKENS/S\n", strings.ToUpper(string(p.Quant)))
	for _, s := range p.Stages {
		period := func(seconds float64) string { return (time.Duration(seconds) * time.Second).String() }
		rotation := period(s.Rotation)
		if s.Rotation == 0 {
			rotation = "-"
		} else if s.BusyRotation > s.Rotation {
			rotation += " to " + period(s.BusyRotation)
		}
		console.Printf(w, "%s\t%d-%d\t%s\t%s\t%s\t%s\n", s.Name, s.Layers[0], s.Layers[1], printable.Size(s.Bytes), printable.AtLeast(s.Memory), rotation, estimate(s.Speed))
	}
	err := w.Flush()
	console.Printf(out, "\nOne answer is likely to get %s tokens a second on a LAN, or %s with %s between holders, before any speculation.\n"+
		"That is an estimate, for holders whose memory reads %s a second (--bandwidth).\n",
		estimate(p.NearbySpeed), estimate(p.Speed), time.Duration(p.Latency*float64(time.Second)), humanize.Bytes(p.Bandwidth))
	return err
}
