package frozen_test

import (
	"cmp"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"dlnode/internal/base/testutil"
)

// exportedAPI has a line for each thing that another module can depend on in some packages of the module at dir.
func exportedAPI(t *testing.T, dir string, packages ...string) (api []string) {
	compiled := map[string]string{}
	for _, line := range lines(run(t, dir, append([]string{"go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, packages...)...)) {
		path, file, _ := strings.Cut(line, " ")
		compiled[path] = file
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range packages {
		pkg, err := imports.Import(path)
		testutil.Must(t, err)
		l := lister{pkg: pkg, aliases: aliasesIn(pkg)}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				l.object(pkg.Scope().Lookup(name))
			}
		}
		api = append(api, l.lines...)
	}
	return api
}

// aliasesIn maps the full name of each type that pkg has an alias for to the alias. The listing
// uses the alias, so a type may move to another package and leave one behind.
func aliasesIn(pkg *types.Package) map[string]string {
	aliases := map[string]string{}
	for _, name := range pkg.Scope().Names() {
		if alias, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && alias.IsAlias() && alias.Exported() {
			aliases[types.Unalias(alias.Type()).String()] = name
		}
	}
	return aliases
}

var qualifiedName = regexp.MustCompile(`\w[\w/]*\.\w+`)

type lister struct {
	pkg     *types.Package
	aliases map[string]string
	lines   []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, l.pkg.Path()+": "+fmt.Sprintf(format, args...))
}

func (l *lister) object(o types.Object) {
	switch o := o.(type) {
	case *types.Const:
		l.add("%s const %s = %s", o.Name(), l.text(o.Type()), o.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", o.Name(), l.text(o.Type()))
	case *types.Func:
		l.add("%s %s", o.Name(), l.text(o.Type()))
	case *types.TypeName:
		l.members(o.Name(), o.Type())
	}
}

func (l *lister) members(name string, typ types.Type) {
	if types.Comparable(typ) {
		l.add("%s is comparable", name)
	}
	switch under := typ.Underlying().(type) {
	case *types.Struct:
		l.add("%s type struct", name)
		l.fields(name, under)
	case *types.Interface: // on one line, since a new method breaks those who implement it
		var methods []string
		for m := range under.Methods() {
			methods = append(methods, m.Name())
		}
		l.add("%s type interface{%s}", name, strings.Join(methods, ", "))
	default:
		l.add("%s type %s", name, l.text(under))
	}
	for receiver, typ := range map[string]types.Type{"method": typ, "pointer method": types.NewPointer(typ)} {
		for m := range types.NewMethodSet(typ).Methods() {
			if m.Obj().Exported() && (receiver == "method" || !hasMethod(typ.(*types.Pointer).Elem(), m.Obj().Name())) {
				l.add("%s.%s %s%s", name, m.Obj().Name(), receiver, strings.TrimPrefix(l.text(m.Type()), "func"))
			}
		}
	}
}

func hasMethod(typ types.Type, name string) bool {
	return types.NewMethodSet(typ).Lookup(nil, name) != nil
}

// fields includes those that an unexported embedded struct promotes.
func (l *lister) fields(name string, s *types.Struct) {
	for f := range s.Fields() {
		embedded := f.Type()
		if pointer, ok := embedded.(*types.Pointer); ok {
			embedded = pointer.Elem()
		}
		switch inner, isStruct := embedded.Underlying().(*types.Struct); {
		case f.Exported() && f.Embedded():
			l.add("%s.%s embedded %s", name, f.Name(), l.text(f.Type()))
		case f.Exported():
			l.add("%s.%s field %s", name, f.Name(), l.text(f.Type()))
		case f.Embedded() && isStruct:
			l.fields(name, inner)
		}
	}
}

// text leaves out the names of parameters, which are free to change.
func (l *lister) text(typ types.Type) string {
	text := types.TypeString(unnamed(typ), types.RelativeTo(l.pkg))
	return qualifiedName.ReplaceAllStringFunc(text, func(name string) string { return cmp.Or(l.aliases[name], name) })
}

func unnamed(typ types.Type) types.Type {
	switch typ := typ.(type) {
	case *types.Slice:
		return types.NewSlice(unnamed(typ.Elem()))
	case *types.Signature:
		strip := func(tuple *types.Tuple) *types.Tuple {
			var vars []*types.Var
			for v := range tuple.Variables() {
				vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
			}
			return types.NewTuple(vars...)
		}
		return types.NewSignatureType(nil, nil, nil, strip(typ.Params()), strip(typ.Results()), typ.Variadic())
	}
	return typ
}

func TestTheListingSeesEachKindOfChange(t *testing.T) {
	const source = `package p
const Limit = 1
var Err error
type hidden struct{ Promoted int }
type Options struct { hidden; Size int; secret int }
func (Options) Check(name string) {}
type Sink interface{ Put() }
func Open(Options) {}
`
	dir := t.TempDir()
	testutil.Must(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module p\ngo 1.26\n"), 0o644))
	list := func(source string) []string {
		testutil.Must(t, os.WriteFile(filepath.Join(dir, "p.go"), []byte(source), 0o644))
		return exportedAPI(t, dir, "p")
	}
	before := list(source)
	for _, c := range []struct{ old, new, gone, added string }{
		{"Limit = 1", "Limit = 2", "Limit const untyped int = 1", "Limit const untyped int = 2"},
		{"var Err", "var err", "Err var error", ""},
		{"Promoted int", "Promoted uint", "Options.Promoted field int", "Options.Promoted field uint"},
		{"secret int", "Secret int", "", "Options.Secret field int"},
		{"secret int", "secret func()", "Options is comparable", ""},
		{"(Options) Check", "(*Options) Check", "Options.Check method(string)", "Options.Check pointer method(string)"},
		{"Put()", "Put(); put()", "Sink type interface{Put}", "Sink type interface{Put, put}"},
		{"Open(Options)", "Open(...Options)", "Open func(Options)", "Open func(...Options)"},
		{"name string", "other string", "", ""},
	} {
		after := list(strings.Replace(source, c.old, c.new, 1))
		got := []string{strings.Join(without(before, after), "\n"), strings.Join(without(after, before), "\n")}
		for i := range got {
			got[i] = strings.TrimPrefix(got[i], "p: ")
		}
		if !slices.Equal(got, []string{c.gone, c.added}) {
			t.Errorf("%q to %q: gone and added are %q", c.old, c.new, got)
		}
	}
}
