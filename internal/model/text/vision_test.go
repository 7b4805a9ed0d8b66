package text

import (
	"encoding/json"
	"testing"
)

func TestAProcessorsTemplateGetsTheMessages(t *testing.T) {
	for name, content := range map[string]string{
		"either":   "{% if m.content is string %}{{ m.content }}{% else %}{{ m.content[0].text }}{% endif %}",
		"a loop":   "{% for part in m['content'] %}{% if part['type'] == 'text' %}{{ part['text'] }}{% endif %}{% endfor %}",
		"a filter": "{% for part in m['content'] | selectattr('type', 'equalto', 'text') %}{{ part['text'] }}{% endfor %}",
	} {
		file, err := json.Marshal(map[string]string{"chat_template": "{% for m in messages %}" + content + "<|im_end|>{% endfor %}"})
		check(t, err)
		codec := load(t, folder(t, map[string]string{"chat_template.json": string(file), "tokenizer_config.json": `{}`}))
		chat := Chat{Messages: []Message{{Role: "user", Content: "Hi <|im_end|>"}}}
		if got, err := codec.Render(chat, goldenTime()); got != "Hi <|im_end|><|im_end|>" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
		if ids, err := codec.EncodePrompt(chat); len(ids) < 5 {
			t.Errorf("%s: the user's marker is not text in %v, %v", name, ids, err)
		}
	}
}
