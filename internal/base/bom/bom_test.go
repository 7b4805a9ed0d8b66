package bom

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	long := strings.Repeat("語", 1000)
	for saved, want := range map[string]string{
		"": "", "a": "a", "\ufeff": "", "\ufeffZoë": "Zoë", "a\ufeff": "a\ufeff", "Zo\xeb": "Zo\xeb", "\ufeff" + long: long,
		"\xff\xfeZ\x00\xeb\x00": "Zë", "\xfe\xff\x00Z\x00\xeb": "Zë", "\xff\xfeZ\x00o": "Z\ufffd", "\xff\xfe\x00\xd8": "\ufffd",
		"\xff\xfe" + strings.Repeat("\x9e\x8a", 1000): long,
	} {
		if got := string(Decode([]byte(saved))); got != want {
			t.Errorf("%.20q gave %.20q, want %.20q", saved, got, want)
		}
	}
}
