package gateway

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func testPythonSDK(t *testing.T, r *ring) {
	python := os.Getenv("GIMBAL_TEST_PYTHON")
	if python == "" {
		t.Skip("set GIMBAL_TEST_PYTHON to a Python that has tools/sdk/requirements.txt")
	}
	script := exec.CommandContext(t.Context(), python, filepath.Join("..", "..", "..", "tools", "sdk", "check.py"))
	script.Env = append(os.Environ(), "OPENAI_BASE_URL="+r.url+"/v1", "OPENAI_API_KEY="+testKey, "NO_PROXY=127.0.0.1")
	if output, err := script.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
