package publish

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gimbal/gimbal/internal/model/hub"
	"github.com/gimbal/gimbal/internal/test/testmodel"
)

func writeFineTune(t *testing.T) string {
	dir := t.TempDir()
	must(t, testmodel.Write(dir, 1))
	must(t, os.WriteFile(filepath.Join(dir, "README.md"), []byte("---\r\nbase_model:\r\n- org/base\r\n---\r\n"), 0o600))
	return dir
}

func TestOnlyAModelThatIsNotPublicIsStoppedForItsBase(t *testing.T) {
	dir := writeFineTune(t)
	if err := CheckDerived(t.Context(), dir); !errors.Is(err, ErrDerived) || !strings.Contains(err.Error(), "org/base, according to base_model in README.md") {
		t.Errorf("a local fine-tune gave %v", err)
	}
	must(t, CheckDerived(t.Context(), testmodel.GGUF()))
	for _, c := range []struct {
		api                 string // or none, as on a mirror
		needsToken, stopped bool
	}{
		{`{"private": false, "gated": false}`, false, false},
		{`{"private": false, "gated": "auto"}`, true, false},
		{`{"private": false, "gated": "manual"}`, true, true},
		{`{"private": true, "gated": false}`, true, true},
		{"", false, false},
		{"", true, true},
	} {
		var weights atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch name := path.Base(r.URL.Path); {
			case strings.Contains(r.URL.Path, "/revision/") && c.api != "":
				_, _ = io.WriteString(w, c.api)
			case c.needsToken && r.Header.Get("Authorization") == "":
				w.WriteHeader(http.StatusUnauthorized)
			default:
				if path.Ext(name) == ".safetensors" {
					weights.Add(1)
				}
				http.ServeFile(w, r, filepath.Join(dir, name))
			}
		}))
		t.Cleanup(server.Close)
		for name, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": t.TempDir(), "HF_TOKEN": "mine"} {
			t.Setenv(name, value)
		}
		check := func(how, typed string) {
			if err := CheckDerived(t.Context(), typed); errors.Is(err, ErrDerived) != c.stopped || err != nil && !c.stopped {
				t.Errorf("%+v, %s: got %v", c, how, err)
			}
		}
		if check("not cached", "me/tuned"); weights.Load() > 0 {
			t.Errorf("%+v: the check asked for weights", c)
		}
		snapshot, err := hub.Fetch(t.Context(), "me/tuned", nil)
		must(t, err)
		check("cached", "me/tuned")
		t.Setenv("HF_HUB_OFFLINE", "1")
		check("offline", "me/tuned")
		if c.api != "" { // as Python's snapshot_download leaves it, card and all
			t.Setenv("HF_HUB_OFFLINE", "0")
			must(t, os.WriteFile(filepath.Join(snapshot, "README.md"), []byte("---\nbase_model: org/base\n---\n"), 0o600))
			check("by its path in the cache", snapshot)
		}
	}
}
