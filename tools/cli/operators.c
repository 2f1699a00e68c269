/* `tern operators`: lists the importer's tables of ONNX operators. */
#include "common/arguments.h"
#include "common/output.h"
#include "onnx/import/operator.h"

static void print_family(const onnx_family *family, bool as_json) {
    for (const onnx_operator *op = family->operators; op->name; op++) {
        const char *limits = op->limits ? op->limits : "";
        if (!as_json) {
            printf("%-13s %-*s%s\n", family->name, *limits ? 22 : 0, op->name, limits);
            continue;
        }
        printf("%s\n  {\"family\": \"%s\", \"name\": \"%s\", \"limits\": ",
               op == tern_onnx_families->operators ? "[" : ",", family->name, op->name);
        print_json_text(stdout, limits);
        putchar('}');
    }
}

static void operators(const arguments *args) {
    for (const onnx_family *family = tern_onnx_families; family->name; family++) {
        print_family(family, args->json);
    }
    print_family(&(onnx_family){"com.microsoft", tern_onnx_operator_form}, args->json);
    print_family(&(onnx_family){"com.microsoft", tern_onnx_fused}, args->json);
    print_family(&(onnx_family){"Custom", tern_onnx_custom}, args->json);
    if (args->json) {
        puts("]");
    }
}

const command operators_command = {
    "tern operators",
    OPERATORS,
    "",
    "list the ONNX operators that load",
    "Lists the operators that this build reads, by family, each with what it does not do.",
    operators};
