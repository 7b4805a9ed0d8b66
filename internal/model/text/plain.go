package text

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gimbal/gimbal/internal/base/bom"
)

// Plain returns the text of a file as an editor may have saved it: in UTF-8, or in UTF-16
// with a byte order mark. Every line ending becomes "\n". The name is for the error.
func Plain(name string, data []byte) (string, error) {
	plain, number := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(bom.Decode(data))), 0
	for line := range strings.Lines(plain) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s, line %d: it is binary data, or text in another encoding; save it as UTF-8", name, number)
		}
	}
	return plain, nil
}
