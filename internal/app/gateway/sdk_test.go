package gateway

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// testSDKs runs each client's checks, or with the argument "thinking" those for a model that thinks.
func testSDKs(t *testing.T, r *ring) {
	for variable, script := range map[string]string{"GIMBAL_TEST_PYTHON": "check.py", "GIMBAL_TEST_NODE": "check.js"} {
		t.Run(script, func(t *testing.T) {
			program := os.Getenv(variable)
			if program == "" {
				t.Skipf("set %s to the program that runs tools/sdk/%s", variable, script)
			}
			run := exec.CommandContext(t.Context(), program, filepath.Join("..", "..", "..", "tools", "sdk", script))
			if r.client.Codec.Thinks() {
				run.Args = append(run.Args, "thinking")
			}
			run.Env = append(os.Environ(), "OPENAI_BASE_URL="+r.url+"/v1", "OPENAI_API_KEY="+testKey, "ANTHROPIC_BASE_URL="+r.url, "ANTHROPIC_API_KEY="+testKey, "NO_PROXY=127.0.0.1")
			if output, err := run.CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, output)
			}
		})
	}
}
