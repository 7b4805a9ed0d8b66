package cli

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gimbal/gimbal/internal/member/folder"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func runCommand(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	cmd := NewCommand()
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	cmd.SetArgs(args)
	cmd.SilenceUsage = true
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestPublishCutsWhatPlanShows(t *testing.T) {
	source := t.TempDir()
	if err := testmodel.Write(source, 1); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []string{"--memory 1GB,8GB,2GB", "--layers 1,4,1 --quant f32", "--blind 2", "--untrained --memory 400MB,900MB,400MB"} {
		out, plan := t.TempDir(), planJSON{layoutJSON: &layoutJSON{}}
		printed, err := runCommand(t, append([]string{"plan", filepath.Join(source, "config.json"), "--json"}, strings.Fields(flags)...)...)
		if err != nil || json.Unmarshal([]byte(printed), &plan) != nil || !(plan.Speed > 0 && plan.Speed < plan.NearbySpeed) {
			t.Fatalf("%s: %v, %s", flags, err, printed)
		}
		if _, err := runCommand(t, append([]string{"publish", source, "--out", out}, strings.Fields(flags)...)...); err != nil {
			t.Fatal(err)
		}
		m, err := folder.Dir(filepath.Join(out, "publisher")).Manifest()
		if err != nil || m.StagesAndSeats() != len(plan.Stages) {
			t.Fatalf("%s: %v, for %s", flags, err, printed)
		}
		for i, stage := range m.Stages {
			planned := plan.Stages[i]
			if header := stage.Shard.Bytes - planned.Bytes; planned.Layers != [2]int{stage.Layers.First, stage.Layers.End - 1} || !m.Untrained && (header < 0 || header > 8<<10) {
				t.Errorf("%s: %v in %d bytes was planned as %+v", flags, stage.Layers, stage.Shard.Bytes, planned)
			}
		}
	}
}

func TestPlanSaysWhatIsNotSupported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "other.json")
	if err := os.WriteFile(path, []byte(`{"model_type": "mamba"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if printed, err := runCommand(t, "plan", path, "--json"); err == nil || !strings.Contains(printed, `"supported": false`) || !strings.Contains(printed, "mamba") {
		t.Errorf("got %v and %s", err, printed)
	}
}
