-- Templates, each with what Jinja makes of it for these variables.
return {
  variables = {
    messages = { { role = "user", content = " Hé " }, { role = "assistant", content = "a</t>b" } },
    call = { name = "a/b", sizes = { 1, 2.5 }, strict = true },
  },
  templates = {
    {
      "{% for m in messages %}\n  {% if loop.first %}\n"
        .. "<{{ m.role }}>\n  {% endif %}\n{% endfor %}\n",
      "<user>\n",
    },
    { "a \n{%- if true -%}\n b {# c #}\n {{- 'd' }}\n  {%+ endif +%}\ne", "ab d\n  \ne" },
    { [[{{ 'a\n\'' "\u00e9" ~ 1 ~ none ~ true ~ missing }}]], "a\n'é1NoneTrue" },
    { "{{ 1 + 2 * 3 - -7 // 2 }} {{ -1 % 3 }} {{ 'ab' * 2 }} {{ 1 < 2 < 2 }}", "11 2 abab False" },
    { "{{ '' or 0 or 'x' }}{{ 1 and [] }}{{ not 1 == 2 }}{{ 'y' if none }}", "x[]True" },
    {
      "{{ '<' + messages[0]['content'] | trim + '>' }}{{ messages[0].content | length }}",
      "<Hé>4",
    },
    {
      "{{ messages[-1].content.split('</t>')[-1].lstrip('b') }}{{ ' a  b'.split() }}",
      "['a', 'b']",
    },
    { "{{ 'héllo'[1:-1] }}{{ [1, 2, 3][::-1] }}{{ messages[1:] | length }}", "éll[3, 2, 1]1" },
    {
      "{{ 'role' in messages[0] }}{{ 'x' not in 'abc' }}{{ 'a'.startswith(('b', 'a')) }}",
      "TrueTrueTrue",
    },
    {
      "{{ call.x is defined }}{{ call is not mapping }}{{ call.get('x', 3) is odd }}",
      "FalseFalseTrue",
    },
    {
      "{% set x = 1 %}{% for i in range(3) %}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
      "1231",
    },
    {
      "{% set s = namespace(n=0) %}{% for i in [4, 5] %}"
        .. "{% set s.n = s.n + i %}{% endfor %}{{ s.n }}",
      "9",
    },
    {
      "{% for i in range(9) if i is odd %}{% if i == 3 %}{% continue %}{% elif i > 5 %}{% break %}"
        .. "{% else %}{{ loop.index0 }}{% endif %}"
        .. "{% endfor %}{% for i in [] %}{% else %}-{% endfor %}",
      "02-",
    },
    {
      "{% for k, v in {'b': 1, 'a': {'c': 2}}.items() %}{{ k }}={{ v }} {% endfor %}",
      "b=1 a={'c': 2} ",
    },
    {
      "{% macro f(a, b='!') %}{{ a | upper }}{{ b }}"
        .. "{% endmacro %}{% set t %}{{ f('x') }}{% endset %}"
        .. "{{ t + f('y', b='?') }}",
      "X!Y?",
    },
    {
      "{{ messages | selectattr('role', 'equalto', 'user') "
        .. "| map(attribute='role') | join(',') | title }}",
      "User",
    },
    { "{{ call | tojson(sort_keys=true) }}", '{"name": "a/b", "sizes": [1, 2.5], "strict": true}' },
    { "{{ {'a': [1], 'b': {}} | tojson(indent=1) }}", '{\n "a": [\n  1\n ],\n "b": {}\n}' },
    {
      "{{ missing | default('d') }}{{ '' | default('e', true) }}{{ 'a-a' | replace('a', '%1') }}",
      "de%1-%1",
    },
  },
}
