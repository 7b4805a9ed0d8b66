//go:build llamacpp && linux

package llamacpp

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gimbal/gimbal/internal/base/haar"
	"github.com/gimbal/gimbal/internal/compute/engine"
	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/shard"
	"github.com/gimbal/gimbal/internal/test/testmodel"
	"github.com/gimbal/gimbal/node/audit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMissingOrDamagedLibrarySaysWhatToInstall(t *testing.T) {
	folder := t.TempDir()
	t.Setenv(FolderVariable, " "+folder+" ")
	_, err := Probe(t.Context())
	wantError(t, err, "libggml.so is not in "+folder+";", "llama.cpp=9222", FolderVariable)
	for _, name := range []string{"libggml.so", "libggml-base.so"} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte("<html>Not Found</html>"), 0o600))
	}
	_, err = Probe(t.Context())
	wantError(t, err, "cannot load llama.cpp", "libggml-base.so", "llama.cpp=9222")
}

func TestFaultsOfTheDeviceAreErrors(t *testing.T) {
	if os.Getenv(FolderVariable) == "" {
		t.Skip("set " + FolderVariable + " to run llama.cpp")
	}
	library, err := Probe(t.Context())
	must(t, err)
	folder := t.TempDir()
	must(t, os.Symlink(filepath.Join(library.Folder, "libggml.so"), filepath.Join(folder, "libggml.so")))
	if out, err := exec.Command("gcc", "-shared", "-fPIC", "-o", filepath.Join(folder, "libggml-base.so"), "testdata/fault.c",
		"-Wl,--no-as-needed", "-L"+library.Folder, "-lggml-base").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	t.Setenv(FolderVariable, folder)
	t.Setenv("LD_LIBRARY_PATH", library.Folder)

	checkpoint, err := model.Open(testmodel.Dir("llama"))
	must(t, err)
	c := checkpoint.Config
	tiny := Shard{Path: filepath.Join(folder, "shard.gguf"), Config: c, Layers: model.Range{End: c.Layers}, Quant: model.F32}
	file, err := os.Create(tiny.Path)
	must(t, err)
	must(t, errors.Join(shard.Write(t.Context(), file, checkpoint, tiny.Layers, haar.New([32]byte{}, c.Width), tiny.Quant, nil), file.Close(), checkpoint.Close()))
	options := Options{Device: Device{Name: "CPU", Free: 1 << 30}, Room: 1024, Pool: engine.NewPool(1), Tolerance: audit.ToleranceFor(tiny.Quant)}
	defer options.Pool.Close()
	open := func(fault string) (*Stage, error) {
		t.Setenv("FAULT", fault)
		s, err := Open(t.Context(), tiny, options)
		if err == nil {
			t.Cleanup(s.Close)
		}
		return s, err
	}

	for fault, words := range map[string][]string{
		"version": {`ggml "0.9.4"`, "llama.cpp=9222"},
		"abort":   {"the driver is too old", driverAdvice},
		"crash":   {"SIGSEGV", driverAdvice},
		"wrong":   {"results for the layers are wrong", driverAdvice},
	} {
		_, err := open(fault)
		wantError(t, err, words...)
		t.Log(err)
	}

	// A device that cannot train, or has no room for an adapter, goes on serving.
	t.Setenv("LIMIT", "1500000")
	adapter := make([]float32, engine.AdapterSize(c, tiny.Layers, 128))
	for fault, words := range map[string]string{"backward": "gradients are wrong", "lacking": "cannot do RMS_NORM_BACK", "memory": "too little memory left"} {
		s, err := open(fault)
		must(t, err)
		_, err = s.NewTuner(128, adapter, adapter)
		if wantError(t, err, words); (s.CannotLearn() == nil) != (fault == "memory") {
			t.Errorf("%s: it cannot learn because of %v", fault, s.CannotLearn())
		}
		newCache, err := s.Adapt(1, adapter[:len(adapter)/128])
		must(t, err)
		must(t, s.Forward([]engine.Span{{Cache: newCache(), Count: 1}}, make([]float32, c.Width)))
		if fault != "memory" {
			_, err = OpenPretrainer(t.Context(), c, tiny.Layers, options)
			wantError(t, err, words)
		}
	}

	t.Setenv("LIMIT", "600000") // A layer's cache takes 262,144 bytes.
	s, err := open("memory")
	if must(t, err); s.placed.Layers != 2 || s.placed.Head {
		t.Errorf("with room for two layers: %s", s)
	}
	options.Layers = 3
	_, err = open("memory")
	wantError(t, err, "out of memory", "lower --gpu-layers")

	t.Setenv("LOST", filepath.Join(folder, "lost"))
	s, err = open("lost")
	must(t, errors.Join(err, s.Err(), os.WriteFile(os.Getenv("LOST"), nil, 0o600)))
	for range 2 {
		wantError(t, s.Forward([]engine.Span{{Cache: s.NewCache(), Count: 1}}, make([]float32, c.Width)), "the device is lost")
	}
	<-s.Done()

	tiny.Quant = model.F16
	_, err = open("none")
	wantError(t, err, "is not the f16 shard")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Probe(cancelled); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
