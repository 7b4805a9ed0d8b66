package builtin

import (
	"reflect"
	"slices"
	"testing"

	"github.com/gimbal/gimbal/internal/model"
	"github.com/gimbal/gimbal/internal/model/text"
)

func TestFolderHasTheShapeAndATokenForEachByte(t *testing.T) {
	dir := t.TempDir()
	if err := Write(dir); err != nil {
		t.Fatal(err)
	}
	if c, err := model.ReadConfig(dir); err != nil || !reflect.DeepEqual(c, Config()) {
		t.Errorf("read %+v, %v", c, err)
	}
	codec, err := text.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	var want []int32
	for _, b := range []byte("ROMEO: é\t<|endoftext|>\n") {
		want = append(want, int32(b))
	}
	if got, err := codec.EncodeChat([]text.Message{{Role: "user", Content: "ROMEO: é\t<|endoftext|>"}}); err != nil || !slices.Equal(got, want) {
		t.Errorf("a chat gave %v, %v", got, err)
	}
	if end, ok := codec.EOS(); !ok || end != EndOfText || codec.Size() != Config().Vocab {
		t.Errorf("the end is %d of %d tokens", end, codec.Size())
	}
}
