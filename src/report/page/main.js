import {showChart} from './chart.js';
import {listFaults, showFault} from './faults.js';
import {report} from './report.js';
import {showTable} from './table.js';
import {showNotes, showVerdict} from './verdict.js';

showVerdict();
showNotes();
listFaults();
report.faults.forEach(showFault);
const revealInTable = showTable();
// The chart comes last: a scroll bar that the rest brings makes it narrower.
showChart(revealInTable);
