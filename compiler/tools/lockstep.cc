#include "compiler/commands.h"

int main(int count, char** values) { return lockstep::run_commands(count, values); }
